"""Runs a Llama, Mistral or Qwen model on a CPU with one compiled call for each step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiltyard_kernels.attention import HEADS, partial_floats
from tiltyard_kernels.llama import llama_step
from tiltyard_kernels.matmul import SMALLEST_BLOCK
from tiltyard_kernels.microkernels import PANEL
from tiltyard_kernels.thread_pool import aligned, the_crew
from tiltyard_kernels.torch_layers import PackedLinear
from tiltyard_predictor.engines.torch.batch import Memory, Piece, wanted_first
from tiltyard_predictor.engines.torch.runners.attention import KernelAttention
from tiltyard_predictor.engines.torch.runners.shared_prefix import SharedRunner, Unsupported

FAMILY = {"llama", "mistral", "qwen2", "qwen3"}
_PROJECTIONS = (
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
)
_NORMS = ("input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm")


class FusedRunner:
    description = "shared prefixes and a fused, compiled step"
    shares_prefixes = True

    def __init__(self, shared: SharedRunner) -> None:
        model, self._shared, self.reach = shared.model, shared, shared.reach
        layers = [dict(layer.named_modules()) for layer in model.model.layers]
        linear = [*(layer[name] for layer in layers for name in _PROJECTIONS), model.lm_head]
        _require_fit(shared, linear)
        gains = [*(layer.get(name) for layer in layers for name in _NORMS), model.model.norm]
        self._matrices = np.concatenate([module.matrix.layout for module in linear])
        self._norms = np.array([0 if norm is None else norm.weight.data_ptr() for norm in gains])
        self._heads = np.array(shared.layers, HEADS)
        self._widest = max(max(module.matrix.width, module.matrix.outputs) for module in linear[:-1])
        self._outputs = model.lm_head.matrix.outputs
        self._turns = np.empty((0, 0), np.float32)
        self._capacity = 0

    def allocate(self, memory: Memory) -> None:
        self._shared.allocate(memory)
        if (length := memory.prompt_length + memory.longest_reply) > len(self._turns):
            angles = self._shared.model.model.rotary_emb(torch.empty(0), torch.arange(length)[None])
            self._turns = torch.cat([part[0].chunk(2, 1)[0] for part in angles], 1).numpy()

    def run(self, pieces: Sequence[Piece]) -> Tensor:
        pieces, model, heads = wanted_first(pieces), self._shared.model, self._shared.layers[0]
        attention, wanted = KernelAttention(pieces), sum(piece.wanted for piece in pieces)
        rows, tiles = attention.rows, attention.tiles(heads)
        self._make_room(len(rows))
        states = model.model.embed_tokens(torch.tensor([token for piece in pieces for token in piece.tokens])).numpy()
        logits = torch.empty(wanted, int(self._matrices[-1]["panels"]) * PANEL)
        wanted_tiles = int((tiles["first"] < wanted * heads.queries // heads.keys).sum())
        weights = self._matrices, self._norms, self._heads, self._turns, float(model.config.rms_norm_eps)
        the_crew().run(
            llama_step, weights, self._addresses, self._codes, rows, tiles, wanted_tiles, states, logits.numpy()
        )
        return logits[:, : self._outputs]

    def _make_room(self, rows: int) -> None:
        if rows > self._capacity:
            heads, floats = self._shared.layers[0], rows * self._widest
            sizes = [floats] * 4 + [floats // SMALLEST_BLOCK, partial_floats(rows, heads.queries, heads.size)]
            self._buffers = [aligned(size) for size in sizes]  # In the order of the kernel's BUFFERS.
            self._addresses = np.array([buffer.ctypes.data for buffer in self._buffers])
            self._codes, self._capacity = aligned(floats, np.int16), rows


def _require_fit(shared: SharedRunner, linear: list[Any]) -> None:
    """The kernel checks no bounds, so all that it assumes of shapes is checked here."""
    if not (shared.kernels and all(isinstance(module, PackedLinear) for module in linear)):
        raise Unsupported("its heads or layers are of another kind")
    if shared.model.config.hidden_act != "silu":
        raise Unsupported(f"its activation is {shared.model.config.hidden_act}")
    if shared.model.model.rotary_emb.inv_freq.numel() * 2 != shared.layers[0].size:
        raise Unsupported("it rotates only a part of each head")
    if any(module.in_features % SMALLEST_BLOCK for module in linear) or any(
        m.out_features % PANEL for m in linear[:-1]
    ):
        raise Unsupported(f"its widths are not multiples of {SMALLEST_BLOCK}")
    for first in range(0, len(linear) - 1, len(_PROJECTIONS)):
        query, key, value, _, gate, up, _ = (module.matrix.rounding for module in linear[first:][: len(_PROJECTIONS)])
        if not (query == key == value and gate == up):
            raise Unsupported("layers that read one input are quantized differently")
