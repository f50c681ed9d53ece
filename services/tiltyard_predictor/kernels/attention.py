"""Attention for rows that share a prompt. Its keys are read once for all of them, with one query in each lane.

First each tile of queries attends to one partition of the prompt's cache. Then each row merges those partial results
with attention to its own reply so far. Scores are multiplied by log2(e), so that the softmax is one of powers of two.
"""

from typing import Any, NamedTuple

import numpy as np

from tiltyard_predictor.kernels import simd
from tiltyard_predictor.kernels.jit import Pointer, Struct, data_pointer, kernel, prefetch, routine
from tiltyard_predictor.kernels.kv_cache import (
    KEYS,
    MAX_HEAD_SIZE,
    VALUE_LIMIT,
    VALUES,
    head_pointer,
    key_limit,
    store_kv,
)
from tiltyard_predictor.kernels.microkernels import OUTER_ROWS, TILE_QUERIES, add_outer
from tiltyard_predictor.kernels.rounding import MIN_PEAK
from tiltyard_predictor.kernels.simd import LANES, LOG2_E
from tiltyard_predictor.kernels.thread_pool import TASK, barrier, finish, next_task

KEY_BLOCK = 64
"""How many keys are scored at once. A partition starts at a multiple of it."""
MAX_PARTITIONS = 4
_LOWEST_SCORE = -1e30
_CACHE_LINE_FLOATS = 16
_WEIGHT_LIMIT = float((2**31 - 1) // (KEY_BLOCK * VALUE_LIMIT))
"""The largest integer that a weight is rounded to, so that a block's weighted values fit 32 bits."""

# The state of a tile's online softmax is seven rows of TILE_QUERIES floats, at these offsets.
_OLDEST_VISIBLE = 0
_NEWEST_VISIBLE = TILE_QUERIES
_MAX_SCORE = 2 * TILE_QUERIES
_WEIGHT_SUM = 3 * TILE_QUERIES
_DECAY = 4 * TILE_QUERIES
_QUERY_SCALE = 5 * TILE_QUERIES
_WEIGHT_SCALE = 6 * TILE_QUERIES
_STATE_FLOATS = 7 * TILE_QUERIES


class AttentionConfig(NamedTuple):
    """One layer's attention."""

    query_heads: int
    kv_heads: int
    head_size: int
    window: int
    scaling: float
    softcap: float  # 0 for none.

    @property
    def group_size(self) -> int:
        """How many query heads share a KV head."""
        return self.query_heads // self.kv_heads


ATTENTION_CONFIG = np.dtype(
    [(name, np.int64 if kind is int else np.float32) for name, kind in AttentionConfig.__annotations__.items()]
)
"""An AttentionConfig, as a kernel reads it."""
ROW = np.dtype(
    [
        ("position", np.int64),
        ("cache_address", np.int64),  # The KV cache that the token's key and value go into.
        ("cache_slots", np.int64),
        ("slot", np.int64),
        ("reply_length", np.int64),  # How many slots, ending with this one, hold its own reply. 0 in a prompt.
        ("partitions", np.int64),  # How many partial results it has.
    ]
)
"""One token of a step."""
TILE = np.dtype(
    [
        ("cache_address", np.int64),  # The prompt's KV cache.
        ("cache_slots", np.int64),
        ("first_query", np.int64),  # Queries are numbered by row, and then by head within a KV head's group.
        ("query_count", np.int64),
        ("key_start", np.int64),
        ("key_end", np.int64),
        ("partition", np.int64),
    ]
)
"""Up to TILE_QUERIES queries, and the keys that they attend to."""


def supports_head_size(head_size: int) -> bool:
    return head_size % OUTER_ROWS == 0 and head_size <= MAX_HEAD_SIZE


def partial_result_floats(rows: int, heads: int, head_size: int) -> int:
    """Sizes the buffer of partial results, which is [partitions, rows, heads, head size + 2].

    Each result is the weighted sum of values, then the highest score, then the sum of the weights.
    """
    return MAX_PARTITIONS * rows * heads * (head_size + 2)


@routine
def _softcap(scores: Any, cap: float) -> Any:
    """Computes cap * tanh(scores / cap)."""
    exponential = simd.exp2(simd.minimum(100.0, simd.multiply(scores, 2 * LOG2_E / cap)))
    tanh = simd.divide(simd.subtract(exponential, 1.0), simd.add(exponential, 1.0))
    return simd.multiply(tanh, cap)


@routine
def _scale_scores(
    scores: Pointer, keys: Pointer, words: int, first_key: int, key_count: int, state: Pointer, cap: float, masked: bool
) -> Any:
    """Applies the keys' scales, the cap and the mask to a block's scores for one vector of queries, in place.

    It returns the highest score so far. scores: [keys, TILE_QUERIES]; keys: the block's slots, of `words` each.
    """
    max_score = simd.load(state + _MAX_SCORE)
    for key in range(key_count):
        score = simd.multiply(simd.load(scores + key * TILE_QUERIES), keys[key * words + words - 1])
        if cap:
            score = _softcap(score, cap)
        if masked:
            score = simd.select_less(first_key + key, simd.load(state + _OLDEST_VISIBLE), -np.inf, score)
            score = simd.select_less(simd.load(state + _NEWEST_VISIBLE), first_key + key, -np.inf, score)
        simd.store(scores + key * TILE_QUERIES, score)
        max_score = simd.maximum(score, max_score)
    return max_score


@routine
def _online_softmax(
    scores: Pointer, max_score: Any, values: Pointer, words: int, key_count: int, state: Pointer
) -> None:
    """Turns a block's scores into the weights of its rounded values, in place, as pairs: [keys / 2, TILE_QUERIES].

    It updates `state`, and leaves there the weights' scale, and the decay of the sums of earlier blocks.
    """
    decay = simd.exp2(simd.subtract(simd.load(state + _MAX_SCORE), max_score))
    weight_sum = simd.multiply(simd.load(state + _WEIGHT_SUM), decay)
    peak = simd.splat(MIN_PEAK)
    for key in range(key_count):
        weight = simd.exp2(simd.subtract(simd.load(scores + key * TILE_QUERIES), max_score))
        weight_sum = simd.add(weight_sum, weight)
        weight = simd.multiply(weight, values[(key | 1) * words + words - 2 + (key & 1)])
        simd.store(scores + key * TILE_QUERIES, weight)
        peak = simd.maximum(weight, peak)
    if key_count % 2:
        simd.store(scores + key_count * TILE_QUERIES, simd.splat(0.0))
    _round_rows(scores, (key_count + 1) // 2, simd.divide(_WEIGHT_LIMIT, peak))
    simd.store(state + _MAX_SCORE, max_score)
    simd.store(state + _WEIGHT_SUM, weight_sum)
    simd.store(state + _DECAY, decay)
    simd.store(state + _WEIGHT_SCALE, simd.divide(peak, _WEIGHT_LIMIT))


@routine
def _round_rows(rows: Pointer, pairs: int, factor: Any) -> None:
    """Rounds one vector of each of [2 * pairs, TILE_QUERIES] floats, in place, to [pairs, TILE_QUERIES] words."""
    for pair in range(pairs):
        lower = simd.load(rows + 2 * pair * TILE_QUERIES)
        upper = simd.load(rows + (2 * pair + 1) * TILE_QUERIES)
        simd.store(rows + pair * TILE_QUERIES, simd.round_to_pairs(lower, upper, factor))


@routine
def _round_queries(queries: Pointer, head_size: int, scaling: Any, state: Pointer) -> None:
    """Rounds one vector of queries, [head size, TILE_QUERIES], and leaves their scale in `state`."""
    peak = simd.splat(MIN_PEAK)
    zero_or_nan = simd.splat(0.0)  # A NaN would be rounded away.
    for i in range(head_size):
        query = simd.load(queries + i * TILE_QUERIES)
        peak = simd.maximum(simd.maximum(query, simd.subtract(0.0, query)), peak)
        zero_or_nan = simd.add(zero_or_nan, simd.subtract(query, query))
    limit = key_limit(head_size)
    _round_rows(queries, head_size // 2, simd.divide(limit, peak))
    simd.store(state + _QUERY_SCALE, simd.multiply_add(peak, scaling / limit, zero_or_nan))


@routine
def attend_tile(
    config: Struct,
    layer: int,
    kv_head: int,
    tile: Struct,
    rows: Any,
    queries: Pointer,
    partial_results: Pointer,
    scratch: Pointer,
) -> None:
    """Writes the partial results of a tile's queries, for one KV head. queries: [rows, query heads, head size]."""
    head_size = config.head_size
    pairs = head_size // 2
    words = pairs + 1
    group = config.query_heads // config.kv_heads
    vectors = (tile.query_count + LANES - 1) // LANES
    state = scratch
    scores = scratch + _STATE_FLOATS  # [KEY_BLOCK, TILE_QUERIES]
    tile_queries = scores + KEY_BLOCK * TILE_QUERIES  # [head size, TILE_QUERIES]
    sums = scores + (KEY_BLOCK + head_size) * TILE_QUERIES  # [head size, TILE_QUERIES]
    cap = config.softcap * LOG2_E

    # Put one query in each lane. Spare lanes repeat the last one.
    min_position = tile.key_end
    max_position = 0
    for lane in range(vectors * LANES):
        query = tile.first_query + min(lane, tile.query_count - 1)
        position = rows[query // group].position
        min_position = min(min_position, position)
        max_position = max(max_position, position)
        state[_OLDEST_VISIBLE + lane] = position - config.window + 1
        state[_NEWEST_VISIBLE + lane] = position
        state[_MAX_SCORE + lane] = _LOWEST_SCORE
        state[_WEIGHT_SUM + lane] = 0
        source = queries + (query // group * config.query_heads + kv_head * group + query % group) * head_size
        for i in range(head_size):
            tile_queries[i * TILE_QUERIES + lane] = source[i]
    for i in range(head_size * TILE_QUERIES):
        sums[i] = 0
    for lane in range(0, vectors * LANES, LANES):
        _round_queries(tile_queries + lane, head_size, np.float32(config.scaling * LOG2_E), state + lane)

    # For each block of keys: score them, turn the scores into weights, and add the weighted values.
    keys = head_pointer(tile.cache_address, tile.cache_slots * words, config, layer, KEYS, kv_head)
    values = head_pointer(tile.cache_address, tile.cache_slots * words, config, layer, VALUES, kv_head)
    first_visible_block = (min_position - config.window + 1) // KEY_BLOCK * KEY_BLOCK
    for first_key in range(max(tile.key_start, first_visible_block), tile.key_end, KEY_BLOCK):
        key_count = min(KEY_BLOCK, tile.key_end - first_key)
        block_keys = keys + first_key * words
        block_values = values + first_key * words
        for key in range(0, key_count, OUTER_ROWS):
            for offset in range(key * words, (key + OUTER_ROWS) * words, _CACHE_LINE_FLOATS):
                prefetch(block_values + offset)
                prefetch(block_keys + (offset + 2 * OUTER_ROWS * words))
            key_scores = scores + key * TILE_QUERIES
            add_outer(
                vectors, block_keys + key * words, words, 1, tile_queries, pairs, state + _QUERY_SCALE, key_scores, None
            )
        masked = first_key + key_count - 1 > min_position or first_key <= max_position - config.window
        for lane in range(0, vectors * LANES, LANES):
            max_score = _scale_scores(scores + lane, block_keys, words, first_key, key_count, state + lane, cap, masked)
            _online_softmax(scores + lane, max_score, block_values, words, key_count, state + lane)
        key_pairs = (key_count + 1) // 2
        for i in range(0, head_size, OUTER_ROWS):
            out = sums + i * TILE_QUERIES
            add_outer(
                vectors, block_values + i, 1, 2 * words, scores, key_pairs, state + _WEIGHT_SCALE, out, state + _DECAY
            )

    # Copy each lane out, as a partial result.
    for lane in range(tile.query_count):
        query = tile.first_query + lane
        index = (tile.partition * len(rows) + query // group) * config.query_heads + kv_head * group + query % group
        result = partial_results + index * (head_size + 2)
        for i in range(head_size):
            result[i] = sums[i * TILE_QUERIES + lane]
        result[head_size] = state[_MAX_SCORE + lane]
        result[head_size + 1] = state[_WEIGHT_SUM + lane]


@routine
def _dot(a: Pointer, b: Pointer, size: int) -> Any:
    sums = simd.splat(0.0)
    for i in range(0, size - LANES + 1, LANES):
        sums = simd.multiply_add(simd.load(a + i), simd.load(b + i), sums)
    total = simd.reduce_sum(sums)
    if size % LANES:
        for i in range(size - OUTER_ROWS, size):
            total += a[i] * b[i]
    return total


@routine
def _add_scaled(out: Pointer, source: Pointer, factor: Any, size: int) -> None:
    for i in range(0, size - LANES + 1, LANES):
        simd.store(out + i, simd.multiply_add(simd.load(source + i), factor, simd.load(out + i)))
    if size % LANES:
        for i in range(size - OUTER_ROWS, size):
            out[i] += source[i] * factor


@routine
def merge_row(
    config: Struct,
    layer: int,
    rows: Any,
    row_index: int,
    queries: Pointer,
    partial_results: Pointer,
    out: Pointer,
    scratch: Pointer,
) -> None:
    """Finishes a row's attention, by one softmax over its own reply's keys and its partial results from the prompt.

    queries and out: [rows, query heads, head size].
    """
    row = rows[row_index]
    head_size = config.head_size
    group = config.query_heads // config.kv_heads
    reply_keys = min(row.reply_length, config.window)
    partitions = row.partitions
    terms = reply_keys + partitions
    partition_stride = len(rows) * config.query_heads * (head_size + 2)
    scaling = np.float32(config.scaling * LOG2_E)
    head_words = row.cache_slots * head_size
    reply_start = (row.slot + 1 - reply_keys) * head_size
    for head in range(config.query_heads):
        index = row_index * config.query_heads + head
        result = out + index * head_size
        partials = partial_results + index * (head_size + 2)
        keys = head_pointer(row.cache_address, head_words, config, layer, KEYS, head // group) + reply_start
        values = head_pointer(row.cache_address, head_words, config, layer, VALUES, head // group) + reply_start

        # Fill the scratch with a score for each term: first the reply's keys, then the partitions.
        for key in range(reply_keys):
            for offset in range(key * head_size, (key + 1) * head_size, _CACHE_LINE_FLOATS):
                prefetch(values + offset)
            scratch[key] = _dot(queries + index * head_size, keys + key * head_size, head_size) * scaling
        if config.softcap:
            for key in range(0, reply_keys, LANES):
                simd.store(scratch + key, _softcap(simd.load(scratch + key), config.softcap * LOG2_E))
        for partition in range(partitions):
            scratch[reply_keys + partition] = partials[partition * partition_stride + head_size]

        # Turn the scores into weights. A partition counts for as much as the sum of its own weights.
        max_score = scratch[0]
        for term in range(terms):
            max_score = max(max_score, scratch[term])
        for term in range(0, terms, LANES):
            simd.store(scratch + term, simd.exp2(simd.subtract(simd.load(scratch + term), max_score)))
        weight_sum = np.float32(0)
        for term in range(terms):
            # Naming this factor makes LLVM fuse the multiplication and the addition, which changes the last bits.
            weight_sum += scratch[term] * (
                np.float32(1) if term < reply_keys else partials[(term - reply_keys) * partition_stride + head_size + 1]
            )

        for i in range(head_size):
            result[i] = 0
        for term in range(terms):
            if term < reply_keys:
                source = values + term * head_size
            else:
                source = partials + (term - reply_keys) * partition_stride
            _add_scaled(result, source, scratch[term] / weight_sum, head_size)


@kernel
def attend(
    thread_state: Any,
    thread_scratch: Any,
    configs: Any,
    layer: int,
    rows: Any,
    tiles: Any,
    qkv: Any,
    partial_results: Any,
    out: Any,
) -> None:
    """Runs one layer's attention: it stores the rows' keys and values, attends to the prompts, and merges.

    configs: this layer's ATTENTION_CONFIG alone; qkv: the queries, keys and values, each [rows, heads, head size].
    """
    thread = data_pointer(thread_state)
    scratch = data_pointer(thread_scratch)
    partials = data_pointer(partial_results)
    config = configs[0]
    queries, keys, values = qkv
    while next_task(thread, 1):
        for row in range(len(rows)):
            offset = row * config.kv_heads * config.head_size
            store_kv(config, layer, rows[row], data_pointer(keys) + offset, data_pointer(values) + offset)
    barrier(thread)
    while next_task(thread, len(tiles) * config.kv_heads):
        kv_head = thread[TASK] // len(tiles)
        tile = tiles[thread[TASK] % len(tiles)]
        attend_tile(config, layer, kv_head, tile, rows, data_pointer(queries), partials, scratch)
    barrier(thread)
    while next_task(thread, len(rows)):
        merge_row(config, layer, rows, thread[TASK], data_pointer(queries), partials, data_pointer(out), scratch)
    finish(thread)
