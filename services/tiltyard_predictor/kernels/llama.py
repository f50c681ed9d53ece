"""A whole step of a Llama-like model in one call, so that the threads stay together through all its layers."""

from typing import Any, cast

import numpy as np

from tiltyard_predictor.kernels import simd
from tiltyard_predictor.kernels.attention import attend_tile, merge_row
from tiltyard_predictor.kernels.jit import Pointer, Struct, data_pointer, float_pointer, kernel, routine
from tiltyard_predictor.kernels.kv_cache import store_kv
from tiltyard_predictor.kernels.lora import expand, shrink
from tiltyard_predictor.kernels.matmul import multiply_rows, round_row
from tiltyard_predictor.kernels.microkernels import PANEL
from tiltyard_predictor.kernels.simd import LANES, LOG2_E
from tiltyard_predictor.kernels.thread_pool import TASK, ThreadState, barrier, finish, next_task

# The order of a layer's matrices, of its norms, and of the step's buffers.
_LAYER_MATRICES = 7
_Q_PROJ, _K_PROJ, _V_PROJ, _O_PROJ, _GATE_PROJ, _UP_PROJ, _DOWN_PROJ = range(_LAYER_MATRICES)
# How many matrices read one input. Numba would compile a routine anew for each plain number that it is given.
_ALONE, _GATE_UP, _QKV = cast(list[int], np.arange(1, 4))
_LAYER_NORMS = 4
_ATTENTION_NORM, _MLP_NORM, _Q_NORM, _K_NORM = range(_LAYER_NORMS)
_X, _QUERIES, _KEYS, _VALUES, _X_SCALES, _PARTIAL_RESULTS = range(6)

_SMALL_BATCH = 16
_ROWS_PER_TASK = 4
"""In a small batch, each row is a task of its own."""


@routine
def _rms_norm(source: Pointer, out: Pointer, gain_address: int, size: int, epsilon: float) -> None:
    gain = float_pointer(gain_address)
    squares = np.float32(0)
    for i in range(size):
        squares += source[i] * source[i]
    factor = np.float32(1 / np.sqrt(squares / size + epsilon))
    for i in range(size):
        out[i] = source[i] * factor * gain[i]


@routine
def _apply_rope(heads: Pointer, count: int, size: int, gain_address: int, epsilon: float, cos_sin: Pointer) -> None:
    """Rotates `count` heads in place, after normalizing each unless `gain_address` is 0. cos_sin: [2, size / 2]."""
    half = size // 2
    cos = cos_sin
    sin = cos_sin + half
    for head in range(count):
        lower = heads + head * size
        upper = heads + (head * size + half)
        if gain_address:
            _rms_norm(lower, lower, gain_address, size, epsilon)
        for i in range(half):
            rotated_lower = lower[i] * cos[i] - upper[i] * sin[i]
            rotated_upper = upper[i] * cos[i] + lower[i] * sin[i]
            lower[i] = rotated_lower
            upper[i] = rotated_upper


@routine
def _silu_and_multiply(gates: Pointer, ups: Pointer, out: Pointer, size: int) -> None:
    for i in range(0, size, LANES):
        gate = simd.load(gates + i)
        sigmoid_inverse = simd.add(simd.exp2(simd.minimum(100.0, simd.multiply(gate, -LOG2_E))), 1.0)
        simd.store(out + i, simd.divide(simd.multiply(gate, simd.load(ups + i)), sigmoid_inverse))


@routine
def _row_tasks(rows: int) -> int:
    return rows if rows <= _SMALL_BATCH else (rows + (_ROWS_PER_TASK - 1)) // _ROWS_PER_TASK


@routine
def _first_row(task: int, rows: int) -> int:
    task_rows = 1 if rows <= _SMALL_BATCH else _ROWS_PER_TASK
    return min(task * task_rows, rows)


@routine
def _normalize_rows(
    thread: ThreadState,
    matrix: Struct,
    gain_address: int,
    epsilon: float,
    rows: int,
    hidden: Pointer,
    x: Pointer,
    x_int16: Pointer,
    x_scales: Pointer,
) -> None:
    """Normalizes the hidden states into x, and rounds them for the matrix that comes next."""
    barrier(thread)
    while next_task(thread, _row_tasks(rows)):
        for row in range(_first_row(thread[TASK], rows), _first_row(thread[TASK] + 1, rows)):
            _rms_norm(hidden + row * matrix.width, x + row * matrix.width, gain_address, matrix.width, epsilon)
            round_row(matrix, row, x, x_int16, x_scales)
    barrier(thread)


@routine
def _project(
    thread: ThreadState,
    matrices: Any,
    adapters: Any,
    first: int,
    count: int,
    rows: int,
    inputs: Any,
    outputs: Any,
    accumulate: np.bool_,
) -> None:
    """Multiplies one input by `count` matrices from `first` on, and by each row's adapter, into as many `outputs`."""
    x, x_int16, x_scales = inputs
    shrink(thread, adapters, first, count, matrices[first].width, rows, x)
    for sibling in range(count):
        multiply_rows(thread, matrices[first + sibling], rows, x, x_int16, x_scales, outputs[sibling], accumulate)
    barrier(thread)
    for sibling in range(count):
        expand(thread, adapters, first, sibling, matrices[first + sibling].panels * PANEL, rows, outputs[sibling])
    barrier(thread)


@kernel
def llama_step(
    thread_state: Any,
    thread_scratch: Any,
    model: Any,
    adapters: Any,
    buffers: Any,
    int16_buffer: Any,
    rows: Any,
    tiles: Any,
    logit_tiles: int,
    embeddings: Any,
    logits: Any,
) -> None:
    """Runs the model on a step's rows, and fills logits, [rows that yield logits, outputs].

    Those rows come first, as do their `logit_tiles` tiles, and only they need the whole of the last layer.
    embeddings: [rows, hidden size], which is overwritten. In `model`, the matrix and the norm after the last layer's
    are those of the output head. `shrink` describes `adapters`.
    """
    matrices, norms, configs, rope_table, epsilon = model
    thread = data_pointer(thread_state)
    scratch = data_pointer(thread_scratch)
    hidden = data_pointer(embeddings)
    x = float_pointer(buffers[_X])  # The input of the next matrix.
    x_int16 = data_pointer(int16_buffer)
    x_scales = float_pointer(buffers[_X_SCALES])
    partial_results = float_pointer(buffers[_PARTIAL_RESULTS])
    queries = float_pointer(buffers[_QUERIES])
    keys = float_pointer(buffers[_KEYS])
    values = float_pointer(buffers[_VALUES])
    gates = queries  # The MLP reuses attention's buffers.
    ups = keys
    inputs = (x, x_int16, x_scales)
    projections = (queries, keys, values)
    residual = (hidden, hidden, hidden)  # With one length for all, `_project` is compiled once.
    row_count = len(rows)
    tile_count = len(tiles)
    overwrite = np.bool_(False)
    accumulate = np.bool_(True)

    for layer in range(len(configs)):
        config = configs[layer]
        head_size = config.head_size
        first = layer * _LAYER_MATRICES
        weights = matrices[first:]
        gains = norms[layer * _LAYER_NORMS :]

        # Project the queries, keys and values, rotate them, and fill the KV cache.
        gain = gains[_ATTENTION_NORM]
        _normalize_rows(thread, weights[_Q_PROJ], gain, epsilon, row_count, hidden, x, x_int16, x_scales)
        _project(thread, matrices, adapters, first + _Q_PROJ, _QKV, row_count, inputs, projections, overwrite)
        while next_task(thread, _row_tasks(row_count)):
            for row in range(_first_row(thread[TASK], row_count), _first_row(thread[TASK] + 1, row_count)):
                cos_sin = data_pointer(rope_table) + rows[row].position * head_size
                row_keys = keys + row * config.kv_heads * head_size
                row_queries = queries + row * config.query_heads * head_size
                _apply_rope(row_queries, config.query_heads, head_size, gains[_Q_NORM], epsilon, cos_sin)
                _apply_rope(row_keys, config.kv_heads, head_size, gains[_K_NORM], epsilon, cos_sin)
                store_kv(config, layer, rows[row], row_keys, values + row * config.kv_heads * head_size)
        barrier(thread)
        if layer == len(configs) - 1:
            row_count = len(logits)
            tile_count = logit_tiles

        # Attend, and add the projected result to the hidden states.
        while next_task(thread, tile_count * config.kv_heads):
            kv_head = thread[TASK] // tile_count
            tile = tiles[thread[TASK] % tile_count]
            attend_tile(config, layer, kv_head, tile, rows, queries, partial_results, scratch)
        barrier(thread)
        while next_task(thread, _row_tasks(row_count)):
            for row in range(_first_row(thread[TASK], row_count), _first_row(thread[TASK] + 1, row_count)):
                merge_row(config, layer, rows, row, queries, partial_results, x, scratch)
                round_row(weights[_O_PROJ], row, x, x_int16, x_scales)
        barrier(thread)
        _project(thread, matrices, adapters, first + _O_PROJ, _ALONE, row_count, inputs, residual, accumulate)

        # Run the MLP, and add its result likewise.
        gain = gains[_MLP_NORM]
        _normalize_rows(thread, weights[_GATE_PROJ], gain, epsilon, row_count, hidden, x, x_int16, x_scales)
        _project(thread, matrices, adapters, first + _GATE_PROJ, _GATE_UP, row_count, inputs, projections, overwrite)
        while next_task(thread, _row_tasks(row_count)):
            for row in range(_first_row(thread[TASK], row_count), _first_row(thread[TASK] + 1, row_count)):
                width = weights[_DOWN_PROJ].width
                _silu_and_multiply(gates + row * width, ups + row * width, x + row * width, width)
                round_row(weights[_DOWN_PROJ], row, x, x_int16, x_scales)
        barrier(thread)
        _project(thread, matrices, adapters, first + _DOWN_PROJ, _ALONE, row_count, inputs, residual, accumulate)

    lm_head = matrices[len(configs) * _LAYER_MATRICES]
    gain = norms[len(configs) * _LAYER_NORMS]
    _normalize_rows(thread, lm_head, gain, epsilon, row_count, hidden, x, x_int16, x_scales)
    multiply_rows(thread, lm_head, row_count, x, x_int16, x_scales, data_pointer(logits), overwrite)
    finish(thread)
