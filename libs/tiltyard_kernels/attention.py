"""Attention for rows that share a prompt. Its keys are read once for all of them, with one query in each lane.

A KV cache is [layers, 2, KV heads, slots, head size], and is followed by KV_CACHE_PADDING floats. First each tile of
queries attends to one partition of the prompt's cache. Then each row merges those partial results with attention to
its own reply so far. Scores are multiplied by log2(e), so that the softmax is one of powers of two.
"""

from typing import Any

import numpy as np

from tiltyard_kernels import simd
from tiltyard_kernels.jit import Pointer, Struct, data_pointer, float_pointer, kernel, prefetch, routine
from tiltyard_kernels.microkernels import OUTER_ROWS, TILE_QUERIES, add_outer
from tiltyard_kernels.simd import LANES, LOG2_E
from tiltyard_kernels.thread_pool import TASK, barrier, finish, next_task

MAX_HEAD_SIZE = 512
KV_CACHE_PADDING = OUTER_ROWS * MAX_HEAD_SIZE
"""Keys are read OUTER_ROWS at a time, which may go past the last slot."""
KEY_BLOCK = 64
"""How many keys are scored at once. A partition starts at a multiple of it."""
MAX_PARTITIONS = 4
_LOWEST_SCORE = -1e30
_CACHE_LINE_FLOATS = 16
_KEYS, _VALUES = range(2)

# The state of a tile's online softmax is five rows of TILE_QUERIES floats, at these offsets.
_OLDEST_VISIBLE = 0
_NEWEST_VISIBLE = TILE_QUERIES
_MAX_SCORE = 2 * TILE_QUERIES
_WEIGHT_SUM = 3 * TILE_QUERIES
_DECAY = 4 * TILE_QUERIES
_STATE_FLOATS = 5 * TILE_QUERIES

ATTENTION_CONFIG = np.dtype(
    [
        ("query_heads", np.int64),
        ("kv_heads", np.int64),
        ("head_size", np.int64),
        ("window", np.int64),
        ("scaling", np.float32),
        ("softcap", np.float32),  # 0 for none.
    ]
)
"""One layer's attention."""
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
def _cache_pointer(address: int, slots: int, config: Struct, layer: int, keys_or_values: int, kv_head: int) -> Pointer:
    """Points at one head's keys or values in a KV cache: [slots, head size]."""
    heads_before = (2 * layer + keys_or_values) * config.kv_heads + kv_head
    return float_pointer(address) + heads_before * slots * config.head_size


@routine
def store_kv(config: Struct, layer: int, row: Struct, keys: Pointer, values: Pointer) -> None:
    """Copies a row's keys and values, each [KV heads, head size], into its slot of the KV cache."""
    head_size = config.head_size
    for kv_head in range(config.kv_heads):
        for keys_or_values in range(2):
            source = (values if keys_or_values == _VALUES else keys) + kv_head * head_size
            cache = _cache_pointer(row.cache_address, row.cache_slots, config, layer, keys_or_values, kv_head)
            target = cache + row.slot * head_size
            for i in range(head_size):
                target[i] = source[i]


@routine
def _softcap(scores: Any, cap: float) -> Any:
    """Computes cap * tanh(scores / cap)."""
    exponential = simd.exp2(simd.minimum(100.0, simd.multiply(scores, 2 * LOG2_E / cap)))
    tanh = simd.divide(simd.subtract(exponential, 1.0), simd.add(exponential, 1.0))
    return simd.multiply(tanh, cap)


@routine
def _online_softmax(scores: Pointer, first_key: int, key_count: int, state: Pointer, cap: float, masked: bool) -> None:
    """Turns a block of scores into weights, in place, for one vector of queries. scores: [keys, TILE_QUERIES].

    It updates `state`, and leaves there the decay by which the sums of earlier blocks must be multiplied.
    """
    previous_max = simd.load(state + _MAX_SCORE)
    if masked or cap:
        for key in range(key_count):
            score = simd.load(scores + key * TILE_QUERIES)
            if cap:
                score = _softcap(score, cap)
            score = simd.select_less(first_key + key, simd.load(state + _OLDEST_VISIBLE), -np.inf, score)
            score = simd.select_less(simd.load(state + _NEWEST_VISIBLE), first_key + key, -np.inf, score)
            simd.store(scores + key * TILE_QUERIES, score)
    max_score = previous_max
    for key in range(key_count):
        max_score = simd.maximum(max_score, simd.load(scores + key * TILE_QUERIES))
    decay = simd.exp2(simd.subtract(previous_max, max_score))
    weight_sum = simd.multiply(simd.load(state + _WEIGHT_SUM), decay)
    for key in range(key_count):
        weight = simd.exp2(simd.subtract(simd.load(scores + key * TILE_QUERIES), max_score))
        simd.store(scores + key * TILE_QUERIES, weight)
        weight_sum = simd.add(weight_sum, weight)
    simd.store(state + _MAX_SCORE, max_score)
    simd.store(state + _WEIGHT_SUM, weight_sum)
    simd.store(state + _DECAY, decay)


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
    group = config.query_heads // config.kv_heads
    vectors = (tile.query_count + LANES - 1) // LANES
    state = scratch
    scores = scratch + _STATE_FLOATS  # [KEY_BLOCK, TILE_QUERIES]
    transposed_queries = scores + KEY_BLOCK * TILE_QUERIES  # [head size, TILE_QUERIES]
    sums = scores + (KEY_BLOCK + head_size) * TILE_QUERIES  # [head size, TILE_QUERIES]
    scaling = np.float32(config.scaling * LOG2_E)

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
            transposed_queries[i * TILE_QUERIES + lane] = source[i] * scaling
            sums[i * TILE_QUERIES + lane] = 0

    # For each block of keys: score them, turn the scores into weights, and add the weighted values.
    keys = _cache_pointer(tile.cache_address, tile.cache_slots, config, layer, _KEYS, kv_head)
    values = _cache_pointer(tile.cache_address, tile.cache_slots, config, layer, _VALUES, kv_head)
    first_visible_block = (min_position - config.window + 1) // KEY_BLOCK * KEY_BLOCK
    for first_key in range(max(tile.key_start, first_visible_block), tile.key_end, KEY_BLOCK):
        key_count = min(KEY_BLOCK, tile.key_end - first_key)
        for key in range(first_key, first_key + key_count, OUTER_ROWS):
            for offset in range(key * head_size, (key + OUTER_ROWS) * head_size, _CACHE_LINE_FLOATS):
                prefetch(values + offset)
                prefetch(keys + (offset + 2 * OUTER_ROWS * head_size))
            key_scores = scores + (key - first_key) * TILE_QUERIES
            add_outer(vectors, keys + key * head_size, head_size, 1, transposed_queries, head_size, key_scores, None)
        masked = first_key + key_count - 1 > min_position or first_key <= max_position - config.window
        for lane in range(0, vectors * LANES, LANES):
            _online_softmax(scores + lane, first_key, key_count, state + lane, config.softcap * LOG2_E, masked)
        for i in range(0, head_size, OUTER_ROWS):
            block_values = values + (first_key * head_size + i)
            add_outer(vectors, block_values, 1, head_size, scores, key_count, sums + i * TILE_QUERIES, state + _DECAY)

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
    reply_start = (row.slot + 1 - reply_keys) * head_size
    for head in range(config.query_heads):
        index = row_index * config.query_heads + head
        result = out + index * head_size
        partials = partial_results + index * (head_size + 2)
        keys = _cache_pointer(row.cache_address, row.cache_slots, config, layer, _KEYS, head // group) + reply_start
        values = _cache_pointer(row.cache_address, row.cache_slots, config, layer, _VALUES, head // group) + reply_start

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
