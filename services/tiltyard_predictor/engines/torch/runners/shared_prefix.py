"""Runs a transformers model on all of a step's tokens as one sequence, with our attention in place of its own.

That needs no code for each architecture. It is silently wrong for some, so the loader checks it before it is used.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from tiltyard_predictor.engines.torch.adapters import applying
from tiltyard_predictor.engines.torch.batch import Chunk, KVCache, adapted_rows, logit_rows_first
from tiltyard_predictor.engines.torch.runners.attention import NO_WINDOW, KernelAttention, TorchAttention
from tiltyard_predictor.engines.torch.runners.interface import Unsupported
from tiltyard_predictor.kernels.attention import AttentionConfig, supports_head_size
from tiltyard_predictor.kernels.kv_cache import KV_CACHE_PADDING, prompt_shape
from tiltyard_predictor.kernels.thread_pool import SCRATCH_FLOATS, aligned_zeros

_MAX_KERNEL_POSITIONS = SCRATCH_FLOATS - 64
"""The attention kernel holds a score for each token of a reply in a thread's scratch, and needs a few floats more."""


class SharedPrefixRunner:
    shares_prefixes = True

    def __init__(self, model: Any, *, kernels: bool) -> None:
        self.model = model
        self.attention_configs: list[AttentionConfig] = []
        """One for each layer."""
        self._forward(tokens=[0], positions=[0], logit_rows=1, attend=self._record_attention_config)
        if not self.attention_configs:
            raise Unsupported("its attention cannot be replaced")
        if len({(config.kv_heads, config.head_size) for config in self.attention_configs}) > 1:
            raise Unsupported("its layers' keys differ in shape")
        self.uses_attention_kernel = kernels and supports_head_size(self.attention_configs[0].head_size)
        self.description = "shared prefixes and compiled kernels" if kernels else "shared prefixes"
        self.max_positions = _max_exact_positions(model.config.get_text_config(), self.attention_configs)

    def allocate(self, kv_cache: KVCache) -> None:
        head_size = self.attention_configs[0].head_size
        prompt_slots = kv_cache.prompt_length, head_size
        if self.uses_attention_kernel:
            prompt_slots = prompt_shape(*prompt_slots)
        kv_cache.prompt = self._allocate_slots(*prompt_slots)
        kv_cache.replies = self._allocate_slots(kv_cache.reply_slots, head_size)

    def grow(self, kv_cache: KVCache, slots: int, candidates: list[int]) -> None:
        old = kv_cache.replies.unflatten(3, (len(kv_cache.rows), -1))  # [layers, 2, KV heads, rows, slots, head size]
        old_rows = [kv_cache.rows.index(candidate) for candidate in candidates]
        kv_cache.max_output_tokens = slots
        kv_cache.rows = candidates
        kv_cache.replies = self._allocate_slots(kv_cache.reply_slots, old.shape[5])
        new = kv_cache.replies.unflatten(3, (len(candidates), -1))
        for row, old_row in enumerate(old_rows):
            new[:, :, :, row, : old.shape[4]] = old[:, :, :, old_row]

    def run(self, chunks: Sequence[Chunk]) -> Tensor:
        chunks = logit_rows_first(chunks)
        attention = KernelAttention(chunks) if self.uses_attention_kernel else TorchAttention(chunks)
        layers = count()

        def attend(_: Any, query: Tensor, key: Tensor, value: Tensor, *_mask: Any, **_options: Any) -> Any:
            layer = next(layers)
            qkv = [states[0].transpose(0, 1) for states in (query, key, value)]  # [tokens, heads, head size]
            out = attention(layer, self.attention_configs[layer], *qkv)
            return out[None], None

        tokens = [token for chunk in chunks for token in chunk.tokens]
        positions = [position for chunk in chunks for position in chunk.positions]
        with applying(self.model, adapted_rows(chunks)):
            return self._forward(tokens, positions, sum(chunk.logit_rows for chunk in chunks), attend)

    def _allocate_slots(self, slots: int, slot_size: int) -> Tensor:
        config = self.attention_configs[0]
        shape = torch.Size([len(self.attention_configs), 2, config.kv_heads, slots, slot_size])
        if self.uses_attention_kernel:
            padded = torch.from_numpy(aligned_zeros(shape.numel() + KV_CACHE_PADDING))
            return padded[:-KV_CACHE_PADDING].view(shape)
        return torch.empty(shape, dtype=self.model.dtype, device=self.model.device)

    def _forward(self, tokens: list[int], positions: list[int], logit_rows: int, attend: Callable[..., Any]) -> Tensor:
        """Calls the model with `attend` as its attention, for the logits of the first `logit_rows` tokens."""
        config = self.model.config.get_text_config()
        ids, position_ids = torch.tensor([[tokens], [positions]], device=self.model.device)
        rows = torch.arange(max(logit_rows, 1), device=self.model.device)
        own_implementation = config._attn_implementation
        name = f"tiltyard{id(self)}"
        AttentionInterface.register(name, attend)
        config._attn_implementation = name
        try:
            logits: Tensor = self.model(ids, position_ids=position_ids, use_cache=False, logits_to_keep=rows).logits
        finally:
            config._attn_implementation = own_implementation
            AttentionInterface.register(name, _placeholder_attention)
        return logits[0, :logit_rows]

    def _record_attention_config(
        self, _: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **options: Any
    ) -> Any:
        """Stands in for attention in a first call of the model, and notes what each layer asks of it."""
        extras = [name for name, option in options.items() if isinstance(option, Tensor) and name != "position_ids"]
        if extras:
            raise Unsupported(f"its attention takes {extras[0]}")
        if attention_mask is not None:
            raise Unsupported("its attention takes a mask of its own")
        if key.shape != value.shape:
            raise Unsupported("its keys and values differ in size")
        head_size = query.shape[3]
        config = AttentionConfig(
            query_heads=query.shape[1],
            kv_heads=key.shape[1],
            head_size=head_size,
            window=min(options.get("sliding_window") or NO_WINDOW, NO_WINDOW),
            scaling=options.get("scaling") or head_size**-0.5,
            softcap=options.get("softcap") or 0.0,
        )
        self.attention_configs.append(config)
        return torch.zeros_like(query).transpose(1, 2), None


def _placeholder_attention(*_: Any, **_options: Any) -> None:
    """Stands in between steps, so that transformers' registry does not keep a step's memory alive."""


def _max_exact_positions(config: Any, layers: list[AttentionConfig]) -> int:
    """Finds how far into a text the runner stays exact, which a short check cannot see.

    It ends at a window that the model keeps only in its mask, or where the rotary angles begin to change.
    """
    limits = [_MAX_KERNEL_POSITIONS, getattr(config, "attention_chunk_size", None)]
    if all(layer.window == NO_WINDOW for layer in layers):
        limits += [getattr(config, name, None) for name in ("sliding_window", "window_size")]
    rope_parameters = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [value for value in rope_parameters.values() if isinstance(value, dict)]
    for rope in (rope_parameters, *by_layer_type):
        if rope.get("rope_type") in ("dynamic", "longrope"):
            limits.append(rope.get("original_max_position_embeddings") or config.max_position_embeddings)
    return min(limit for limit in limits if limit)
