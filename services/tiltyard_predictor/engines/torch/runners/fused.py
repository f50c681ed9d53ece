"""Runs a Llama, Mistral or Qwen model on a CPU with one compiled call for each step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiltyard_predictor.engines.torch.adapters import Adapter
from tiltyard_predictor.engines.torch.batch import Chunk, adapted_rows, logit_rows_first
from tiltyard_predictor.engines.torch.runners.attention import KernelAttention
from tiltyard_predictor.engines.torch.runners.interface import Unsupported
from tiltyard_predictor.engines.torch.runners.shared_prefix import SharedPrefixRunner
from tiltyard_predictor.kernels.attention import ATTENTION_CONFIG, partial_result_floats
from tiltyard_predictor.kernels.llama import llama_step
from tiltyard_predictor.kernels.lora import FACTORS, MAX_GROUP_ROWS, REDUCED_STRIDE, ROW_GROUP, pack_factors
from tiltyard_predictor.kernels.matmul import MIN_BLOCK_SIZE, PackedLinear
from tiltyard_predictor.kernels.microkernels import PANEL
from tiltyard_predictor.kernels.thread_pool import aligned_zeros, shared_pool

FUSED_MODEL_TYPES = {"llama", "mistral", "qwen2", "qwen3"}
# Both are in the order that `llama_step` expects.
_PROJECTIONS = (
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.o_proj",
    "mlp.gate_proj",
    "mlp.up_proj",
    "mlp.down_proj",
)
_NORMS = ("input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm")
_NO_NORM = 0
"""The address that stands for a norm that a model does not have."""


class FusedRunner(SharedPrefixRunner):
    """It has a shared-prefix runner's packed weights and form of KV cache, and a step of its own."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, kernels=True)
        layers = [dict(layer.named_modules()) for layer in model.model.layers]
        projections = [layer[name] for layer in layers for name in _PROJECTIONS]
        _require_supported(self, projections)
        norms = [layer.get(name) for layer in layers for name in _NORMS]
        norms.append(model.model.norm)

        self.description = "shared prefixes and a fused, compiled step"
        self._matrix_names = [f"model.layers.{layer}.{name}" for layer in range(len(layers)) for name in _PROJECTIONS]
        self._layouts = np.concatenate([linear.layout for linear in (*projections, model.lm_head)])
        self._norm_addresses = np.array([_NO_NORM if norm is None else norm.weight.data_ptr() for norm in norms])
        self._config_records = np.array(self.attention_configs, ATTENTION_CONFIG)
        self._max_width = max(max(linear.width, linear.out_features) for linear in projections)
        self._rope_table = np.empty((0, 0), np.float32)
        self._buffer_rows = 0

    def pack_adapter(self, name: str, factors: dict[str, tuple[Tensor, Tensor]]) -> Adapter:
        packed = pack_factors([factor for pair in factors.values() for factor in pair])
        table = np.zeros(len(self._matrix_names), FACTORS)
        by_layer = {}
        for layer, a, b in zip(factors, packed[::2], packed[1::2], strict=True):
            table[self._matrix_names.index(layer)] = a.words.data_ptr(), b.words.data_ptr(), a.outputs
            by_layer[layer] = a, b
        return Adapter(name, by_layer, table)

    def run(self, chunks: Sequence[Chunk]) -> Tensor:
        chunks = logit_rows_first(chunks)
        config = self.attention_configs[0]
        attention = KernelAttention(chunks)
        tiles = attention.tiles(config)
        logit_rows = sum(chunk.logit_rows for chunk in chunks)
        logit_tiles = int(np.count_nonzero(tiles["first_query"] < logit_rows * config.group_size))
        self._grow_buffers(len(attention.rows))
        self._grow_rope_table(max(chunk.kv_cache.max_positions for chunk in chunks))
        embeddings = self.model.model.embed_tokens(torch.tensor([token for chunk in chunks for token in chunk.tokens]))
        logits = torch.empty(logit_rows, self.model.lm_head.padded_outputs)
        epsilon = float(self.model.config.rms_norm_eps)
        shared_pool().run(
            llama_step,
            (self._layouts, self._norm_addresses, self._config_records, self._rope_table, epsilon),
            self._describe_adapters(chunks),
            self._buffer_addresses,
            self._int16_buffer,
            attention.rows,
            tiles,
            logit_tiles,
            embeddings.numpy(),
            logits.numpy(),
        )
        return logits[:, : self.model.lm_head.out_features]

    def _describe_adapters(self, chunks: Sequence[Chunk]) -> tuple[Any, Any, int]:
        spans = adapted_rows(chunks)
        table = np.empty((len(spans), len(self._matrix_names)), FACTORS)
        groups = []
        for index, (adapter, rows) in enumerate(spans):
            table[index] = adapter.table
            for first in range(rows.start, rows.stop, MAX_GROUP_ROWS):
                groups.append((index, first, min(MAX_GROUP_ROWS, rows.stop - first)))
        return table, np.array(groups, ROW_GROUP), self._reduced_buffer.ctypes.data

    def _grow_rope_table(self, positions: int) -> None:
        """The table is [positions, head size]: half a head of cosines, and then as many sines."""
        if positions <= len(self._rope_table):
            return
        cos, sin = self.model.model.rotary_emb(torch.empty(0), torch.arange(positions)[None])
        half = cos.shape[2] // 2  # transformers repeats each angle in the second half.
        self._rope_table = torch.cat([cos[0, :, :half], sin[0, :, :half]], 1).numpy()

    def _grow_buffers(self, rows: int) -> None:
        if rows <= self._buffer_rows:
            return
        config = self.attention_configs[0]
        floats = rows * self._max_width
        sizes = [  # In the order that `llama_step` expects.
            floats,  # A matrix's input.
            floats,  # The queries.
            floats,  # The keys.
            floats,  # The values.
            floats // MIN_BLOCK_SIZE,  # The scales of the rounded input.
            partial_result_floats(rows, config.query_heads, config.head_size),
        ]
        self._buffers = [aligned_zeros(size) for size in sizes]
        self._buffer_addresses = np.array([buffer.ctypes.data for buffer in self._buffers])
        self._int16_buffer = aligned_zeros(floats, np.int16)
        self._reduced_buffer = aligned_zeros(rows * REDUCED_STRIDE)
        self._buffer_rows = rows


def _require_supported(runner: SharedPrefixRunner, projections: list[Any]) -> None:
    """The kernel checks no bounds, so all that it assumes of shapes is checked here."""
    model = runner.model
    linears = [*projections, model.lm_head]
    if not (runner.uses_attention_kernel and all(isinstance(linear, PackedLinear) for linear in linears)):
        raise Unsupported("its heads or layers are of another kind")
    if model.config.hidden_act != "silu":
        raise Unsupported(f"its activation is {model.config.hidden_act}")
    if model.model.rotary_emb.inv_freq.numel() * 2 != runner.attention_configs[0].head_size:
        raise Unsupported("it rotates only a part of each head")
    has_padded_inputs = any(linear.in_features % MIN_BLOCK_SIZE for linear in linears)
    has_padded_outputs = any(linear.out_features % PANEL for linear in projections)
    if has_padded_inputs or has_padded_outputs:
        raise Unsupported(f"its widths are not multiples of {MIN_BLOCK_SIZE}")
    for first in range(0, len(projections), len(_PROJECTIONS)):
        layer = projections[first : first + len(_PROJECTIONS)]
        query, key, value, _, gate, up, _ = (linear.rounding_block_size for linear in layer)
        if not (query == key == value and gate == up):
            raise Unsupported("layers that read one input are quantized differently")
