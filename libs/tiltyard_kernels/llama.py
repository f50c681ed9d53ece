"""A whole step of a Llama-like model in one call, so that the threads stay together through all its layers."""

from typing import Any

import numpy as np

from tiltyard_kernels import simd as v
from tiltyard_kernels.attention import Table, attend_tile, keep_row, merge_row
from tiltyard_kernels.jit import Pointer, floats_at, kernel, routine, start_of
from tiltyard_kernels.matmul import multiply_rows, round_row
from tiltyard_kernels.simd import LANES, LOG2_E
from tiltyard_kernels.thread_pool import TASK, Hand, barrier, finish, next_task

PROJECTIONS = QUERY, KEY, VALUE, OUTPUT, GATE, UP, DOWN = range(7)
NORMS = BEFORE_ATTENTION, BEFORE_MLP, OF_QUERIES, OF_KEYS = range(4)
BUFFERS = _INPUT, _FIRST, _SECOND, _THIRD, _SCALES, _PARTIAL = range(6)


@routine
def _normalize(source: Pointer, out: Pointer, gains: int, size: int, epsilon: float) -> None:
    squares, gain = np.float32(0), floats_at(gains)
    for i in range(size):
        squares += source[i] * source[i]
    factor = np.float32(1 / np.sqrt(squares / size + epsilon))
    for i in range(size):
        out[i] = source[i] * factor * gain[i]


@routine
def _rotate(vectors: Pointer, count: int, size: int, gains: int, epsilon: float, turn: Pointer) -> None:
    """turn: the cosines, then the sines."""
    half = size // 2
    for head in range(count):
        lower, upper, sines = vectors + head * size, vectors + (head * size + half), turn + half
        if gains:
            _normalize(lower, lower, gains, size, epsilon)
        for i in range(half):
            lower[i], upper[i] = lower[i] * turn[i] - upper[i] * sines[i], upper[i] * turn[i] + lower[i] * sines[i]


@routine
def _gate(gates: Pointer, ups: Pointer, out: Pointer, size: int) -> None:
    for i in range(0, size, LANES):
        gate = v.load(gates + i)
        sigmoid_inverse = v.add(v.exp2(v.smaller(100.0, v.multiply(gate, -LOG2_E))), 1.0)
        v.store(out + i, v.divide(v.multiply(gate, v.load(ups + i)), sigmoid_inverse))


@routine
def _first_row(task: int, rows: int) -> int:
    return min(task * (1 if rows <= 16 else 4), rows)


@routine
def _row_tasks(rows: int) -> int:
    return rows if rows <= 16 else (rows + 3) // 4


@routine
def _normalize_rows(
    hand: Pointer,
    matrix: Table,
    gains: int,
    epsilon: float,
    rows: int,
    hidden: Pointer,
    x: Pointer,
    codes: Pointer,
    scales: Pointer,
) -> None:
    barrier(hand)
    while next_task(hand, _row_tasks(rows)):
        for row in range(_first_row(hand[TASK], rows), _first_row(hand[TASK] + 1, rows)):
            _normalize(hidden + row * matrix.width, x + row * matrix.width, gains, matrix.width, epsilon)
            round_row(matrix, row, x, codes, scales)
    barrier(hand)


@kernel
def llama_step(
    own: Hand,
    own_scratch: Any,
    model: Any,
    buffers: Any,
    rounded: Any,
    rows: Table,
    tiles: Table,
    wanted_tiles: int,
    states: Any,
    logits: Any,
) -> None:
    """Fills logits, [wanted rows, outputs]. Those rows and their tiles come first, and only they need the last layer.

    states: the embedded tokens, [rows, hidden size]. In `model`, the entry after the last layer's is the output head's.
    """
    matrices, norms, all_heads, turns, epsilon = model
    hand, scratch, hidden, codes = start_of(own), start_of(own_scratch), start_of(states), start_of(rounded)
    x, scales, partial = floats_at(buffers[_INPUT]), floats_at(buffers[_SCALES]), floats_at(buffers[_PARTIAL])
    first, second, third = floats_at(buffers[_FIRST]), floats_at(buffers[_SECOND]), floats_at(buffers[_THIRD])
    count, tile_count, writing, adding = len(rows), len(tiles), np.bool_(False), np.bool_(True)

    for layer in range(len(all_heads)):
        heads, weights, gains = all_heads[layer], matrices[layer * 7 :], norms[layer * 4 :]
        size = heads.size
        _normalize_rows(hand, weights[QUERY], gains[BEFORE_ATTENTION], epsilon, count, hidden, x, codes, scales)
        multiply_rows(hand, weights[QUERY], count, x, codes, scales, first, writing)
        multiply_rows(hand, weights[KEY], count, x, codes, scales, second, writing)
        multiply_rows(hand, weights[VALUE], count, x, codes, scales, third, writing)
        barrier(hand)
        while next_task(hand, _row_tasks(count)):
            for row in range(_first_row(hand[TASK], count), _first_row(hand[TASK] + 1, count)):
                turn, keys = start_of(turns) + rows[row].position * size, second + row * heads.keys * size
                _rotate(first + row * heads.queries * size, heads.queries, size, gains[OF_QUERIES], epsilon, turn)
                _rotate(keys, heads.keys, size, gains[OF_KEYS], epsilon, turn)
                keep_row(heads, layer, rows[row], keys, third + row * heads.keys * size)
        barrier(hand)
        if layer == len(all_heads) - 1:
            count, tile_count = len(logits), wanted_tiles

        while next_task(hand, tile_count * heads.keys):
            head, tile = hand[TASK] // tile_count, tiles[hand[TASK] % tile_count]
            attend_tile(heads, layer, head, tile, rows, first, partial, scratch)
        barrier(hand)
        while next_task(hand, _row_tasks(count)):
            for row in range(_first_row(hand[TASK], count), _first_row(hand[TASK] + 1, count)):
                merge_row(heads, layer, rows, row, first, partial, x, scratch)
                round_row(weights[OUTPUT], row, x, codes, scales)
        barrier(hand)
        multiply_rows(hand, weights[OUTPUT], count, x, codes, scales, hidden, adding)

        _normalize_rows(hand, weights[GATE], gains[BEFORE_MLP], epsilon, count, hidden, x, codes, scales)
        multiply_rows(hand, weights[GATE], count, x, codes, scales, first, writing)
        multiply_rows(hand, weights[UP], count, x, codes, scales, second, writing)
        barrier(hand)
        while next_task(hand, _row_tasks(count)):
            for row in range(_first_row(hand[TASK], count), _first_row(hand[TASK] + 1, count)):
                width = weights[DOWN].width
                _gate(first + row * width, second + row * width, x + row * width, width)
                round_row(weights[DOWN], row, x, codes, scales)
        barrier(hand)
        multiply_rows(hand, weights[DOWN], count, x, codes, scales, hidden, adding)

    output = matrices[len(all_heads) * 7]
    _normalize_rows(hand, output, norms[len(all_heads) * 4], epsilon, count, hidden, x, codes, scales)
    multiply_rows(hand, output, count, x, codes, scales, start_of(logits), writing)
    finish(hand)
