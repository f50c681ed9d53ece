"""Attention for rows that share a prompt. Its keys are read once for all of them, with one query in each lane.

A slab holds keys and values as [layers, 2, key heads, slots, head size], and is followed by SLACK floats. A tile of
queries meets a part of the prompt's slab. Each row then merges its parts with what its own reply has said so far.
"""

from typing import Any

import numpy as np

from tiltyard_kernels import simd as v
from tiltyard_kernels.jit import Pointer, floats_at, kernel, prefetch, routine, start_of
from tiltyard_kernels.microkernels import OUTER_ROWS, QUERIES, add_outer
from tiltyard_kernels.simd import LANES, LOG2_E
from tiltyard_kernels.thread_pool import TASK, Hand, barrier, finish, next_task

LARGEST_HEAD = 512
SLACK = OUTER_ROWS * LARGEST_HEAD
KEYS = 64
"""How many keys are scored at once. A part starts at a multiple of it."""
MOST_PARTS = 4
_LOWEST = -1e30

HEADS = np.dtype(
    [(name, np.int64) for name in ("queries", "keys", "size", "window")]
    + [(name, np.float32) for name in ("scaling", "softcap")]
)
"""One layer's attention. A softcap of 0 is none."""
ROW = np.dtype([(name, np.int64) for name in ("position", "slab", "slots", "slot", "own", "parts")])
"""A token: where its key is kept, how many slots up to there are its reply's own, and its prompt's parts."""
TILE = np.dtype([(name, np.int64) for name in ("slab", "slots", "first", "count", "start", "end", "part")])
"""The queries from `first`, numbered by row and then by head within a key head's group, and the keys that they meet."""
Table = Any


def takes(head_size: int) -> bool:
    return head_size % OUTER_ROWS == 0 and head_size <= LARGEST_HEAD


def partial_floats(rows: int, heads: int, head_size: int) -> int:
    """Partial results are [parts, rows, heads, head size + 2]: the weighted values, the top score and the weight."""
    return MOST_PARTS * rows * heads * (head_size + 2)


@routine
def _slab(address: int, slots: int, heads: Table, layer: int, half: int, head: int) -> Pointer:
    return floats_at(address) + ((2 * layer + half) * heads.keys + head) * slots * heads.size


@routine
def keep_row(heads: Table, layer: int, row: Table, keys: Pointer, values: Pointer) -> None:
    size = heads.size
    for head in range(heads.keys):
        for half in range(2):
            source = (values if half else keys) + head * size
            target = _slab(row.slab, row.slots, heads, layer, half, head) + row.slot * size
            for i in range(size):
                target[i] = source[i]


@routine
def _capped(scores: Any, cap: float) -> Any:
    """cap * tanh(scores / cap)"""
    grown = v.exp2(v.smaller(100.0, v.multiply(scores, 2 * LOG2_E / cap)))
    return v.multiply(v.divide(v.subtract(grown, 1.0), v.add(grown, 1.0)), cap)


@routine
def _weigh(scores: Pointer, first: int, count: int, state: Pointer, cap: float, masked: bool) -> None:
    """Turns one vector's scores into weights. state: [5, QUERIES]: oldest key, newest key, top score, weight, decay."""
    before = top = v.load(state + 2 * QUERIES)
    if masked or cap:
        for key in range(count):
            score = v.load(scores + key * QUERIES)
            score = _capped(score, cap) if cap else score
            score = v.if_less(first + key, v.load(state), -np.inf, score)
            v.store(scores + key * QUERIES, v.if_less(v.load(state + QUERIES), first + key, -np.inf, score))
    for key in range(count):
        top = v.larger(top, v.load(scores + key * QUERIES))
    decay = v.exp2(v.subtract(before, top))
    total = v.multiply(v.load(state + 3 * QUERIES), decay)
    for key in range(count):
        weight = v.exp2(v.subtract(v.load(scores + key * QUERIES), top))
        v.store(scores + key * QUERIES, weight)
        total = v.add(total, weight)
    v.store(state + 2 * QUERIES, top)
    v.store(state + 3 * QUERIES, total)
    v.store(state + 4 * QUERIES, decay)


@routine
def attend_tile(
    heads: Table, layer: int, head: int, tile: Table, rows: Table, queries: Pointer, partial: Pointer, scratch: Pointer
) -> None:
    """queries: [rows, query heads, head size]. Scores are in bits, so that the softmax is one of powers of two."""
    size, group, vectors = heads.size, heads.queries // heads.keys, (tile.count + LANES - 1) // LANES
    state, scores = scratch, scratch + 5 * QUERIES
    across, sums = scores + KEYS * QUERIES, scores + (KEYS + size) * QUERIES  # Both [head size, QUERIES].
    scaling, oldest, newest = np.float32(heads.scaling * LOG2_E), tile.end, 0
    for lane in range(vectors * LANES):
        query = tile.first + min(lane, tile.count - 1)
        position = rows[query // group].position
        oldest, newest = min(oldest, position), max(newest, position)
        state[lane], state[QUERIES + lane] = position - heads.window + 1, position
        state[2 * QUERIES + lane], state[3 * QUERIES + lane] = _LOWEST, 0
        source = queries + (query // group * heads.queries + head * group + query % group) * size
        for i in range(size):
            across[i * QUERIES + lane], sums[i * QUERIES + lane] = source[i] * scaling, 0

    keys, values = (
        _slab(tile.slab, tile.slots, heads, layer, 0, head),
        _slab(tile.slab, tile.slots, heads, layer, 1, head),
    )
    for first in range(max(tile.start, (oldest - heads.window + 1) // KEYS * KEYS), tile.end, KEYS):
        count = min(KEYS, tile.end - first)
        for key in range(first, first + count, OUTER_ROWS):
            for line in range(key * size, (key + OUTER_ROWS) * size, 16):
                prefetch(values + line)
                prefetch(keys + (line + 2 * OUTER_ROWS * size))
            add_outer(vectors, keys + key * size, size, 1, across, size, scores + (key - first) * QUERIES, None)
        masked = first + count - 1 > oldest or first <= newest - heads.window
        for lane in range(0, vectors * LANES, LANES):
            _weigh(scores + lane, first, count, state + lane, heads.softcap * LOG2_E, masked)
        for i in range(0, size, OUTER_ROWS):
            weighed = values + (first * size + i)
            add_outer(vectors, weighed, 1, size, scores, count, sums + i * QUERIES, state + 4 * QUERIES)

    for lane in range(tile.count):
        query = tile.first + lane
        place = (tile.part * len(rows) + query // group) * heads.queries + head * group + query % group
        out = partial + place * (size + 2)
        for i in range(size):
            out[i] = sums[i * QUERIES + lane]
        out[size], out[size + 1] = state[2 * QUERIES + lane], state[3 * QUERIES + lane]


@routine
def _dot(a: Pointer, b: Pointer, size: int) -> Any:
    sums = v.splat(0.0)
    for i in range(0, size - LANES + 1, LANES):
        sums = v.multiply_add(v.load(a + i), v.load(b + i), sums)
    total = v.sum_of(sums)
    if size % LANES:
        for i in range(size - OUTER_ROWS, size):
            total += a[i] * b[i]
    return total


@routine
def _add_scaled(out: Pointer, source: Pointer, factor: Any, size: int) -> None:
    for i in range(0, size - LANES + 1, LANES):
        v.store(out + i, v.multiply_add(v.load(source + i), factor, v.load(out + i)))
    if size % LANES:
        for i in range(size - OUTER_ROWS, size):
            out[i] += source[i] * factor


@routine
def merge_row(
    heads: Table,
    layer: int,
    rows: Table,
    number: int,
    queries: Pointer,
    partial: Pointer,
    out: Pointer,
    scratch: Pointer,
) -> None:
    """out: [rows, query heads, head size]"""
    row, size, group = rows[number], heads.size, heads.queries // heads.keys
    own, parts, part_floats = min(row.own, heads.window), row.parts, len(rows) * heads.queries * (size + 2)
    scaling, first = np.float32(heads.scaling * LOG2_E), (row.slot + 1 - own) * size
    for head in range(heads.queries):
        place = number * heads.queries + head
        result, pieces = out + place * size, partial + place * (size + 2)
        keys = _slab(row.slab, row.slots, heads, layer, 0, head // group) + first
        values = _slab(row.slab, row.slots, heads, layer, 1, head // group) + first
        for key in range(own):
            for line in range(key * size, (key + 1) * size, 16):
                prefetch(values + line)
            scratch[key] = _dot(queries + place * size, keys + key * size, size) * scaling
        for key in range(0, own if heads.softcap else 0, LANES):
            v.store(scratch + key, _capped(v.load(scratch + key), heads.softcap * LOG2_E))
        for part in range(parts):
            scratch[own + part] = pieces[part * part_floats + size]
        top = scratch[0]
        for key in range(own + parts):
            top = max(top, scratch[key])
        for key in range(0, own + parts, LANES):
            v.store(scratch + key, v.exp2(v.subtract(v.load(scratch + key), top)))
        total = np.float32(0)
        for key in range(own + parts):
            total += scratch[key] * (np.float32(1) if key < own else pieces[(key - own) * part_floats + size + 1])
        for i in range(size):
            result[i] = 0
        for key in range(own + parts):
            source = values + key * size if key < own else pieces + (key - own) * part_floats
            _add_scaled(result, source, scratch[key] / total, size)


@kernel
def attend(
    own: Hand,
    scratch: Any,
    layout: Table,
    layer: int,
    rows: Table,
    tiles: Table,
    projected: Any,
    partial: Any,
    out: Any,
) -> None:
    """Keeps the rows' keys and values, and attends. projected: queries, keys and values, [rows, heads, size]."""
    hand, heads, (queries, keys, values) = start_of(own), layout[0], projected
    while next_task(hand, 1):
        for row in range(len(rows)):
            first = row * heads.keys * heads.size
            keep_row(heads, layer, rows[row], start_of(keys) + first, start_of(values) + first)
    barrier(hand)
    while next_task(hand, len(tiles) * heads.keys):
        head, tile = hand[TASK] // len(tiles), tiles[hand[TASK] % len(tiles)]
        attend_tile(heads, layer, head, tile, rows, start_of(queries), start_of(partial), start_of(scratch))
    barrier(hand)
    while next_task(hand, len(rows)):
        merge_row(
            heads, layer, rows, hand[TASK], start_of(queries), start_of(partial), start_of(out), start_of(scratch)
        )
    finish(hand)
