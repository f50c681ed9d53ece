"""Runs a transformers model on all of a step's tokens as one row, with our attention in place of its own.

That needs no code for each architecture. It is silently wrong for some, so `choosing` checks it before it is used.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from tiltyard_kernels.attention import SLACK, takes
from tiltyard_kernels.thread_pool import SCRATCH_FLOATS, aligned
from tiltyard_predictor.engines.torch.batch import Memory, Piece, wanted_first
from tiltyard_predictor.engines.torch.runners.attention import NO_WINDOW, Heads, KernelAttention, TorchAttention

NAME = "tiltyard"


class Unsupported(Exception):
    """Why a model cannot take a faster path."""


class SharedRunner:
    shares_prefixes = True

    def __init__(self, model: Any, *, kernels: bool) -> None:
        self.model = model
        self.layers: list[Heads] = []
        self._forward([0], [0], 1, self._survey)
        if not self.layers:
            raise Unsupported("its attention cannot be replaced")
        if len({(heads.keys, heads.size) for heads in self.layers}) > 1:
            raise Unsupported("its layers' keys differ in shape")
        self.kernels = kernels and takes(self.layers[0].size)
        self.description = "shared prefixes" + " and compiled kernels" * kernels
        self.reach = _reach(model.config.get_text_config(), self.layers)

    def allocate(self, memory: Memory) -> None:
        memory.prompt = self._slab(memory.prompt_length)
        memory.replies = self._slab(memory.candidates * memory.longest_reply)

    def run(self, pieces: Sequence[Piece]) -> Tensor:
        pieces, layers = wanted_first(pieces), count()
        attention = (KernelAttention if self.kernels else TorchAttention)(pieces)

        def attend(_: Any, query: Tensor, key: Tensor, value: Tensor, *_mask: Any, **_options: Any) -> Any:
            rows = (states[0].transpose(0, 1) for states in (query, key, value))  # [tokens, heads, head size]
            return attention(layer := next(layers), self.layers[layer], *rows)[None], None

        tokens = [token for piece in pieces for token in piece.tokens]
        positions = [position for piece in pieces for position in piece.positions]
        return self._forward(tokens, positions, sum(piece.wanted for piece in pieces), attend)

    def _slab(self, slots: int) -> Tensor:
        shape = torch.Size([len(self.layers), 2, self.layers[0].keys, slots, self.layers[0].size])
        if self.kernels:
            return torch.from_numpy(aligned(shape.numel() + SLACK))[:-SLACK].view(shape)
        return torch.empty(shape, dtype=self.model.dtype, device=self.model.device)

    def _forward(self, tokens: list[int], positions: list[int], wanted: int, attend: Callable[..., Any]) -> Tensor:
        config, device = self.model.config.get_text_config(), self.model.device
        ids, position_ids = torch.tensor([[tokens], [positions]], device=device)
        rows, usual = torch.arange(max(wanted, 1), device=device), config._attn_implementation
        AttentionInterface.register(name := f"{NAME}{id(self)}", attend)
        config._attn_implementation = name
        try:
            logits: Tensor = self.model(ids, position_ids=position_ids, use_cache=False, logits_to_keep=rows).logits
        finally:
            config._attn_implementation = usual
            AttentionInterface.register(name, _not_running)
        return logits[0, :wanted]

    def _survey(
        self, _: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **options: Any
    ) -> Any:
        """Notes what each layer asks of its attention."""
        extras = [name for name, part in options.items() if isinstance(part, Tensor) and name != "position_ids"]
        if extras or attention_mask is not None:
            raise Unsupported(f"its attention takes {extras[0] if extras else 'a mask of its own'}")
        if key.shape != value.shape:
            raise Unsupported("its keys and values differ in size")
        size, scaling = query.shape[3], options.get("scaling")
        window, softcap = min(options.get("sliding_window") or NO_WINDOW, NO_WINDOW), options.get("softcap") or 0.0
        self.layers.append(Heads(query.shape[1], key.shape[1], size, window, scaling or size**-0.5, softcap))
        return torch.zeros_like(query).transpose(1, 2), None


def _not_running(*_: Any, **_options: Any) -> None:
    """Stands in between steps, so that transformers' registry does not keep a step's memory alive."""


def _reach(config: Any, layers: list[Heads]) -> int:
    """A short check cannot see what changes only far into a text: a window that is in the mask alone, or new angles."""
    limits = [SCRATCH_FLOATS - 64, getattr(config, "attention_chunk_size", None)]
    if all(heads.window == NO_WINDOW for heads in layers):
        limits += [getattr(config, name, None) for name in ("sliding_window", "window_size")]
    rope = getattr(config, "rope_parameters", None) or {}
    for angles in (rope, *(part for part in rope.values() if isinstance(part, dict))):
        if angles.get("rope_type") in ("dynamic", "longrope"):
            limits.append(angles.get("original_max_position_embeddings") or config.max_position_embeddings)
    return min(limit for limit in limits if limit)
