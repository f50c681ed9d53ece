"""One step's attention, in torch for any device and by the compiled kernel. Both cache a prompt's keys only once."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from tiltyard_predictor.engines.torch.batch import Chunk
from tiltyard_predictor.kernels.attention import (
    ATTENTION_CONFIG,
    KEY_BLOCK,
    MAX_PARTITIONS,
    ROW,
    TILE,
    AttentionConfig,
    attend,
    partial_result_floats,
)
from tiltyard_predictor.kernels.microkernels import TILE_QUERIES
from tiltyard_predictor.kernels.thread_pool import shared_pool

NO_WINDOW = 2**23
_MIN_PARTITION_KEYS = 4 * KEY_BLOCK


def _target_cache(chunk: Chunk) -> Any:
    """Picks the tensor that a chunk's keys and values go into: [layers, 2, KV heads, slots, head size]."""
    return chunk.kv_cache.replies if chunk.is_decode else chunk.kv_cache.prompt


class TorchAttention:
    """One step's attention in plain torch, a chunk at a time. It is called once for each layer."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        device = chunks[0].kv_cache.prompt.device
        self._chunks = chunks
        self._lengths = [len(chunk.tokens) for chunk in chunks]
        self._slots = [torch.tensor(chunk.slots, device=device) for chunk in chunks]

    def __call__(self, layer: int, config: AttentionConfig, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Stores the new keys and values, and attends. All the tensors are [tokens, heads, head size]."""
        new_kv = torch.stack([key, value]).transpose(1, 2).split(self._lengths, 2)
        for chunk, slots, kv in zip(self._chunks, self._slots, new_kv, strict=True):
            cache = _target_cache(chunk)
            cache[layer].index_copy_(2, slots, kv.to(cache.dtype))
        results = []
        for chunk, slots, chunk_query in zip(self._chunks, self._slots, query.split(self._lengths), strict=True):
            attention = _decode_attention if chunk.is_decode else _prefill_attention
            results.append(attention(layer, config, chunk, slots, chunk_query))
        return torch.cat(results)


def _prefill_attention(layer: int, config: AttentionConfig, chunk: Chunk, positions: Tensor, query: Tensor) -> Tensor:
    keys, values = chunk.kv_cache.prompt[layer, :, :, : chunk.position + len(query)]
    distances = positions[:, None] - torch.arange(keys.shape[1], device=query.device)
    visible = (distances >= 0) & (distances < config.window)
    query = query.transpose(0, 1)
    keys = keys.repeat_interleave(config.group_size, 0)
    values = values.repeat_interleave(config.group_size, 0)
    if config.softcap:
        out: Tensor = _attention_weights(query @ keys.mT, config, visible) @ values
    else:
        out = scaled_dot_product_attention(query[None], keys[None], values[None], visible, scale=config.scaling)[0]
    return out.transpose(0, 1)


def _decode_attention(layer: int, config: AttentionConfig, chunk: Chunk, slots: Tensor, query: Tensor) -> Tensor:
    """Each candidate attends to the shared prompt and to its own reply, under one softmax."""
    oldest_visible = max(chunk.position + 1 - config.window, 0)
    prompt_keys, prompt_values = chunk.kv_cache.prompt[layer, :, :, oldest_visible:]
    reply_slots = slots[:, None] - torch.arange(min(chunk.reply_length, config.window), device=query.device)
    # Both are [KV heads, candidates, reply length, head size].
    reply_keys, reply_values = chunk.kv_cache.replies[layer][:, :, reply_slots]
    query = query.unflatten(1, (config.kv_heads, -1)).transpose(0, 1)  # [KV heads, candidates, group, head size]
    prompt_scores = (query.flatten(1, 2) @ prompt_keys.mT).unflatten(1, query.shape[1:3])
    reply_scores = query @ reply_keys.mT
    weights = _attention_weights(torch.cat([prompt_scores, reply_scores], 3), config, None)
    prompt_weights, reply_weights = weights.split([prompt_keys.shape[1], reply_slots.shape[1]], 3)
    out: Tensor = (prompt_weights.flatten(1, 2) @ prompt_values).view(query.shape) + reply_weights @ reply_values
    return out.transpose(0, 1).flatten(1, 2)


def _attention_weights(products: Tensor, config: AttentionConfig, visible: Tensor | None) -> Tensor:
    scores = products.float() * config.scaling
    if config.softcap:
        scores = (scores / config.softcap).tanh() * config.softcap
    if visible is not None:
        scores = scores.masked_fill(~visible, -torch.inf)
    return scores.softmax(-1).to(products.dtype)


class KernelAttention:
    """Describes one step's chunks to the compiled kernel, as rows and tiles. It is called once for each layer."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = chunks
        self._tiles_by_group_size: dict[int, Any] = {}
        self.rows = np.array([row for chunk in chunks for row in _rows(chunk)], ROW)

    def tiles(self, config: AttentionConfig) -> Any:
        group_size = config.group_size
        if group_size not in self._tiles_by_group_size:
            self._tiles_by_group_size[group_size] = np.array(list(_tiles(self._chunks, group_size)), TILE)
        return self._tiles_by_group_size[group_size]

    def __call__(self, layer: int, config: AttentionConfig, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        qkv = tuple(states.float().contiguous().numpy() for states in (query, key, value))
        partial_results = np.empty(partial_result_floats(*query.shape), np.float32)
        out = torch.empty(query.shape)
        configs = np.array([config], ATTENTION_CONFIG)
        shared_pool().run(attend, configs, layer, self.rows, self.tiles(config), qkv, partial_results, out.numpy())
        return out


def _partition_bounds(chunk: Chunk) -> list[int]:
    """Candidates are few, so in decode their prompt is partitioned for the threads. Only its length decides where."""
    length = chunk.kv_cache.prompt_length
    partitions = min(max(length // _MIN_PARTITION_KEYS, 1), MAX_PARTITIONS) if chunk.is_decode else 1
    starts = [length * partition // partitions // KEY_BLOCK * KEY_BLOCK for partition in range(partitions)]
    return [*starts, length]


def _rows(chunk: Chunk) -> Iterator[tuple[int, ...]]:
    """Yields the fields of a ROW for each token."""
    cache = _target_cache(chunk)
    cache_address = cache.data_ptr()
    cache_slots = cache.shape[3]
    reply_length = chunk.reply_length
    partitions = len(_partition_bounds(chunk)) - 1
    for position, slot in zip(chunk.positions, chunk.slots, strict=True):
        yield position, cache_address, cache_slots, slot, reply_length, partitions


def _tiles(chunks: Sequence[Chunk], group_size: int) -> Iterator[tuple[int, ...]]:
    """Yields the fields of a TILE for each run of a chunk's queries, with each partition of its prompt."""
    queries_before = 0
    for chunk in chunks:
        queries = len(chunk.tokens) * group_size
        bounds = _partition_bounds(chunk)
        positions = chunk.positions
        cache_address = chunk.kv_cache.prompt.data_ptr()
        cache_slots = chunk.kv_cache.prompt.shape[3]
        for offset in range(0, queries, TILE_QUERIES):
            first_query = queries_before + offset
            query_count = min(TILE_QUERIES, queries - offset)
            visible_keys = positions[(offset + query_count - 1) // group_size] + 1
            for partition, (start, end) in enumerate(pairwise(bounds)):
                yield cache_address, cache_slots, first_query, query_count, start, min(end, visible_keys), partition
        queries_before += queries
