"""A linear layer's weights, packed in the order in which the kernel reads them, and their product with a batch of rows.

The outputs come in panels of PANEL, and a panel is stored as lines of PANEL 32-bit words. The first line holds its
biases. Then each block of inputs has one line of scales, followed by its lines of weights.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from tiltyard_predictor.kernels import simd
from tiltyard_predictor.kernels.jit import Pointer, Struct, data_pointer, float_pointer, kernel, routine
from tiltyard_predictor.kernels.microkernels import BFLOAT16, FLOAT32, HEIGHTS, INT4, INT8, PANEL, WORD_BITS, add_panel
from tiltyard_predictor.kernels.rounding import round_values
from tiltyard_predictor.kernels.simd import LANES
from tiltyard_predictor.kernels.thread_pool import (
    TASK,
    THREADS,
    ThreadState,
    aligned_zeros,
    barrier,
    finish,
    next_task,
    shared_pool,
)

MIN_BLOCK_SIZE = 32
_BLOCK_SIZES = (256, 192, 160, 128, 96, 64, MIN_BLOCK_SIZE)
"""A block's sum fits 32 bits: 256 products of 8 and 16 bits."""
_MAX_HEIGHT = max(HEIGHTS)
_ROWS_PER_TASK = 48
_WEIGHTS_PER_TASK = 48 * 1024
_SMALL_BATCH = 16
_ROWS_PER_ROUNDING_TASK = 8
_MIN_PARALLEL_PRODUCTS = 2**22
"""Fewer multiplications than this are done before a second thread would be awake."""
_INT16_MAX = 32767
_SLAB_WORDS = 2**24

LAYOUT = np.dtype([(name, np.int64) for name in ("address", "bits", "panels", "width", "block_size")])
"""What a kernel knows of a packed matrix. Its width is the number of inputs, with padding."""


class _Slabs:
    """Lays the matrices out one after another in large allocations, which get huge pages.

    A decode step reads every weight once, so on small pages it would miss the TLB every 4 KB.
    """

    def __init__(self) -> None:
        self._rest = np.empty(0, np.int32)

    def take(self, words: int) -> Any:
        if words > len(self._rest):
            self._rest = aligned_zeros(max(words, _SLAB_WORDS), np.int32)
        taken, self._rest = self._rest[:words], self._rest[words:]
        return taken


_SLABS = _Slabs()


class PackedLinear(nn.Module):
    """A linear layer that the kernel computes. `layout` is one LAYOUT record, which points into `storage`."""

    def __init__(self, panels: Tensor, bits: int, in_features: int, scales: Tensor, bias: Tensor | None) -> None:
        """Interleaves each panel's weights, which are already in the kernel's order, with its biases and scales."""
        super().__init__()
        words = panels.contiguous().view(len(panels), -1).view(torch.int32).unflatten(1, (-1, PANEL))
        panel_count, lines, _ = words.shape
        self.in_features = in_features
        self.out_features, groups = scales.shape
        self.width = lines * WORD_BITS // bits
        self.padded_outputs = panel_count * PANEL
        output_padding = self.padded_outputs - self.out_features
        group_size = self.width // groups
        block_size = next(size for size in _BLOCK_SIZES if group_size % size == 0)
        blocks = self.width // block_size
        self.rounding_block_size = block_size if bits <= INT8 else None
        """The size of the blocks in which its input is rounded. It is None for floats, whose input is not rounded."""

        self.storage = _SLABS.take(panel_count * (1 + blocks + lines) * PANEL)
        packed = torch.from_numpy(self.storage).view(panel_count, -1, PANEL)
        if bias is not None:
            packed[:, 0] = pad(bias.float(), (0, output_padding)).view(torch.int32).view(panel_count, PANEL)
        body = packed[:, 1:].unflatten(1, (blocks, -1))  # [panels, blocks, 1 + lines in a block, PANEL]
        block_scales = pad(scales.float().repeat_interleave(blocks // groups, 1), (0, 0, 0, output_padding))
        body[:, :, 0] = block_scales.view(torch.int32).view(panel_count, PANEL, blocks).transpose(1, 2)
        body[:, :, 1:] = words.unflatten(1, (blocks, -1))
        self.layout = np.array([(self.storage.ctypes.data, bits, panel_count, self.width, block_size)], LAYOUT)

    def forward(self, inputs: Tensor) -> Tensor:
        x = inputs.reshape(-1, self.in_features)
        rows, width = len(x), self.width
        if self.in_features < width:
            x = pad(x, (0, width - self.in_features))
        x = x.float().contiguous()
        out = torch.empty(rows, self.padded_outputs)
        x_int16 = np.empty(rows * width, np.int16)
        x_scales = np.empty(rows * width // MIN_BLOCK_SIZE, np.float32)
        is_small = rows * width * self.out_features < _MIN_PARALLEL_PRODUCTS
        shared_pool().run(_linear, self.layout, x.numpy(), x_int16, x_scales, out.numpy(), single_thread=is_small)
        return out[:, : self.out_features].reshape(*inputs.shape[:-1], self.out_features)


def pack_integers(values: Tensor, bits: int, scales: Tensor, bias: Tensor | None) -> PackedLinear:
    """Packs quantized weights. values: int8 [outputs, inputs], within `bits`; scales: [outputs, groups]."""
    pairs = _split_into_panels(values).view(torch.int16).transpose(1, 2).contiguous()  # [panels, input pairs, PANEL]
    if bits != INT4:
        return PackedLinear(pairs, INT8, values.shape[1], scales, bias)
    # A byte holds one weight of each of the panel's two vectors.
    lower, upper = pairs.view(torch.uint8).chunk(2, 2)
    return PackedLinear((lower & 0xF) | (upper << 4), INT4, values.shape[1], scales, bias)


def pack_floats(values: Tensor, scales: Tensor | None, bias: Tensor | None) -> PackedLinear:
    """Packs floating-point weights, [outputs, inputs], in 16 bits where that loses nothing."""
    if scales is None:
        scales = torch.ones(len(values), 1)
    narrowed = lossless_bfloat16(values)
    if narrowed is None:
        return PackedLinear(_split_into_panels(values.float()).transpose(1, 2), FLOAT32, values.shape[1], scales, bias)
    # A word holds one weight of each of the panel's two vectors: [panels, inputs, LANES, 2].
    pairs = _split_into_panels(narrowed).unflatten(1, (2, LANES)).permute(0, 3, 2, 1)
    return PackedLinear(pairs, BFLOAT16, values.shape[1], scales, bias)


def lossless_bfloat16(values: Tensor) -> Tensor | None:
    """Converts to bfloat16, or returns None if that would change a value."""
    narrowed = values.bfloat16()
    slices = zip(narrowed.split(1024), values.split(1024), strict=True)  # So that no whole float32 copy is made.
    return narrowed if all(torch.equal(a.float(), b.float()) for a, b in slices) else None


def _split_into_panels(values: Tensor) -> Tensor:
    """Reshapes [outputs, inputs] to [panels, PANEL, width], padded with zeros."""
    outputs, inputs = values.shape
    input_padding = -inputs % MIN_BLOCK_SIZE
    output_padding = -outputs % PANEL
    if input_padding or output_padding:
        values = pad(values, (0, input_padding, 0, output_padding))
    return values.contiguous().view(-1, PANEL, inputs + input_padding)


@routine
def round_row(matrix: Struct, row: int, x: Pointer, x_int16: Pointer, x_scales: Pointer) -> None:
    """Rounds a row of x to 16 bits, if the weights are integers.

    x, x_int16: [rows, width]; x_scales: [rows, blocks].
    """
    if matrix.bits > INT8:
        return
    block_size = matrix.block_size
    blocks = matrix.width // block_size
    for block in range(blocks):
        values = x + (row * blocks + block) * block_size
        rounded = x_int16 + (row * blocks + block) * block_size
        x_scales[row * blocks + block] = round_values(values, block_size, np.float32(_INT16_MAX), rounded, 1)


@routine
def multiply_rows(
    thread: ThreadState,
    matrix: Struct,
    rows: int,
    x: Pointer,
    x_int16: Pointer,
    x_scales: Pointer,
    out: Pointer,
    accumulate: np.bool_,
) -> None:
    """Multiplies rows that `round_row` has prepared by the matrix, as tasks for the pool. out: [rows, panels * PANEL].

    With `accumulate` the product is added to `out`, and otherwise it replaces it.
    """
    bits = matrix.bits
    width = matrix.width
    block_size = matrix.block_size
    stride = matrix.panels * PANEL
    blocks = width // block_size
    lines = width * bits // WORD_BITS
    panel_words = (1 + blocks + lines) * PANEL
    # Each pass over a panel prefetches its share of the next one, so that memory is never idle.
    passes = (min(rows, _ROWS_PER_TASK) + (_MAX_HEIGHT - 1)) // _MAX_HEIGHT
    prefetch_stride = panel_words // max(passes * lines, 1) + 1
    # Small tasks end together, and their weights stay in the cache while the rows pass by.
    task_weights = _WEIGHTS_PER_TASK if rows <= _SMALL_BATCH else 2 * _WEIGHTS_PER_TASK
    task_panels = max(task_weights // (width * PANEL), 1)
    panel_groups = (matrix.panels + task_panels - 1) // task_panels
    row_groups = (rows + _ROWS_PER_TASK - 1) // _ROWS_PER_TASK

    while next_task(thread, panel_groups * row_groups):
        row_group = thread[TASK] // panel_groups
        panel_group = thread[TASK] % panel_groups
        for panel in range(panel_group * task_panels, min(matrix.panels, (panel_group + 1) * task_panels)):
            biases = float_pointer(matrix.address) + panel * panel_words
            prefetch_start = biases + panel_words
            if (panel + 1) % task_panels == 0:  # The other threads have most likely taken the next tasks.
                prefetch_start = prefetch_start + (thread[THREADS] - 1) * task_panels * panel_words
            row = row_group * _ROWS_PER_TASK
            end_row = min(rows, (row_group + 1) * _ROWS_PER_TASK)
            while row < end_row:
                remaining = end_row - row
                if remaining == 8:  # Two passes of 4 rows, rather than of 6 and 2.
                    height = 4
                elif remaining > 1:
                    height = min(remaining - remaining % 2, _MAX_HEIGHT)
                else:
                    height = 1
                sums = out + (row * stride + panel * PANEL)
                for i in range(height):
                    for column in range(0, PANEL, LANES):
                        target = sums + (i * stride + column)
                        bias = simd.load(biases + column)
                        simd.store(target, simd.add(bias, simd.load(target)) if accumulate else bias)
                add_panel(
                    (bits, blocks, block_size),
                    height,
                    biases + PANEL,
                    x + row * width,
                    x_int16 + row * width,
                    x_scales + row * blocks,
                    sums,
                    stride,
                    (prefetch_start, prefetch_stride),
                )
                row += height
                prefetch_start = prefetch_start + prefetch_stride * lines


@kernel
def _linear(thread_state: Any, _scratch: Any, layout: Any, x: Any, x_int16: Any, x_scales: Any, out: Any) -> None:
    thread = data_pointer(thread_state)
    matrix = layout[0]
    rows = len(x)
    inputs = data_pointer(x)
    rounded = data_pointer(x_int16)
    scales = data_pointer(x_scales)
    while next_task(thread, (rows + (_ROWS_PER_ROUNDING_TASK - 1)) // _ROWS_PER_ROUNDING_TASK):
        first_row = thread[TASK] * _ROWS_PER_ROUNDING_TASK
        for row in range(first_row, min(rows, first_row + _ROWS_PER_ROUNDING_TASK)):
            round_row(matrix, row, inputs, rounded, scales)
    barrier(thread)
    overwrite = np.bool_(False)
    multiply_rows(thread, matrix, rows, inputs, rounded, scales, data_pointer(out), overwrite)
    finish(thread)
