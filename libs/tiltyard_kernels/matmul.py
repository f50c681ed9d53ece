"""A linear layer's weights in the order in which the kernel reads them, and their product with a batch of rows.

The outputs come in panels. A panel is its biases, then for each block of inputs its scales and its weights.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tiltyard_kernels.jit import Pointer, floats_at, kernel, routine, start_of
from tiltyard_kernels.microkernels import BFLOAT16, FLOAT32, INT4, INT8, PANEL, add_panel
from tiltyard_kernels.simd import LANES, add, load, store
from tiltyard_kernels.thread_pool import TASK, Hand, aligned, barrier, finish, next_task, the_crew

SMALLEST_BLOCK = 32
_BLOCKS = (256, 192, 160, 128, 96, 64, SMALLEST_BLOCK)
"""A block's sum fits 32 bits: 256 products of 8 and 16 bits."""
_TASK_ROWS = 48
_TASK_WEIGHTS = 48 * 1024
_SMALL_PRODUCT = 2**22
"""Multiplications that are done before a second thread would be awake."""

LAYOUT = np.dtype([(name, np.int64) for name in ("address", "kind", "panels", "width", "block")])
Layout = Any


@dataclass(frozen=True)
class Matrix:
    words: Any
    layout: Layout
    outputs: int

    @property
    def width(self) -> int:
        return int(self.layout["width"][0])

    @property
    def rounding(self) -> int | None:
        """The size of the blocks in which its input is rounded, if it is."""
        return int(self.layout["block"][0]) if self.layout["kind"][0] <= INT8 else None

    def times(self, x: Tensor) -> Tensor:
        """x: [rows, inputs]. Returns [rows, outputs]."""
        rows, width = len(x), self.width
        padded = (pad(x, (0, width - x.shape[1])) if x.shape[1] < width else x).float().contiguous()
        out = torch.empty(rows, int(self.layout["panels"][0]) * PANEL)
        rounded = np.empty(rows * width, np.int16), np.empty(rows * width // SMALLEST_BLOCK, np.float32)
        alone = rows * width * self.outputs < _SMALL_PRODUCT
        the_crew().run(_linear, self.layout, padded.numpy(), *rounded, out.numpy(), alone=alone)
        return out[:, : self.outputs]


def pack_integers(values: Tensor, bits: int, scales: Tensor, bias: Tensor | None) -> Matrix:
    """values: int8 [outputs, inputs], within `bits`; scales: [outputs, groups]."""
    pairs = _panels(values).view(torch.int16).transpose(1, 2).contiguous()  # [panels, pairs of inputs, PANEL]
    if bits == INT4:  # A byte holds one weight of each of the panel's two vectors.
        lower, upper = pairs.view(torch.uint8).chunk(2, 2)
        pairs = lower & 15 | upper << 4
    return _pack(pairs, INT4 if bits == INT4 else INT8, scales, bias)


def pack_floats(values: Tensor, scales: Tensor | None, bias: Tensor | None) -> Matrix:
    """In 16 bits where that loses nothing."""
    scales = torch.ones(len(values), 1) if scales is None else scales
    if (halves := as_halves(values)) is None:
        return _pack(_panels(values.float()).transpose(1, 2), FLOAT32, scales, bias)
    return _pack(_panels(halves).unflatten(1, (2, LANES)).permute(0, 3, 2, 1), BFLOAT16, scales, bias)


def as_halves(values: Tensor) -> Tensor | None:
    """The same numbers in bfloat16, if it holds them."""
    halves = values.bfloat16()
    blocks = zip(halves.split(1024), values.split(1024), strict=True)
    return halves if all(torch.equal(a.float(), b.float()) for a, b in blocks) else None


def _panels(values: Tensor) -> Tensor:
    """[panels, PANEL, inputs], padded with zeros."""
    padding = 0, -values.shape[1] % SMALLEST_BLOCK, 0, -len(values) % PANEL
    return (pad(values, padding) if any(padding) else values).contiguous().view(-1, PANEL, values.shape[1] + padding[1])


def _pack(panels: Tensor, kind: int, scales: Tensor, bias: Tensor | None) -> Matrix:
    words = panels.contiguous().view(len(panels), -1).view(torch.int32).unflatten(1, (-1, PANEL))
    (outputs, groups), (count, lines, _) = scales.shape, words.shape
    width, spare = lines * 32 // kind, count * PANEL - outputs
    block = next(size for size in _BLOCKS if width // groups % size == 0)
    blocks = width // block
    storage = aligned(count * (1 + blocks + lines) * PANEL, np.int32)
    packed = torch.from_numpy(storage).view(count, -1, PANEL)
    if bias is not None:
        packed[:, 0] = pad(bias.float(), (0, spare)).view(torch.int32).view(count, PANEL)
    body = packed[:, 1:].unflatten(1, (blocks, -1))  # [panels, blocks, 1 + lines in a block, PANEL]
    scales = pad(scales.float().repeat_interleave(blocks // groups, 1), (0, 0, 0, spare))
    body[:, :, 0] = scales.view(torch.int32).view(count, PANEL, blocks).transpose(1, 2)
    body[:, :, 1:] = words.unflatten(1, (blocks, -1))
    return Matrix(storage, np.array([(storage.ctypes.data, kind, count, width, block)], LAYOUT), outputs)


@routine
def round_row(matrix: Layout, row: int, x: Pointer, codes: Pointer, scales: Pointer) -> None:
    """Readies a row of x for the matrix. x and codes: [rows, width]; scales: [rows, blocks]."""
    if matrix.kind > INT8:
        return
    size, blocks = matrix.block, matrix.width // matrix.block
    for block in range(blocks):
        values, rounded = x + (row * blocks + block) * size, codes + (row * blocks + block) * size
        bits = np.int32(0)  # The largest magnitude is an integer maximum, which vectorizes and keeps a NaN.
        for i in range(size):
            bits = max(bits, np.int32(np.float32(values[i]).view(np.int32) & 0x7FFFFFFF))
        peak = np.int32(bits).view(np.float32)
        peak = np.float32(1e-30) if peak < np.float32(1e-30) else peak
        inverse = np.float32(32767) / peak
        for i in range(size):
            rounded[i] = np.int16(np.int32(np.rint(values[i] * inverse)))
        scales[row * blocks + block] = peak / np.float32(32767)


@routine
def multiply_rows(
    hand: Pointer,
    matrix: Layout,
    rows: int,
    x: Pointer,
    codes: Pointer,
    scales: Pointer,
    out: Pointer,
    adding: np.bool_,
) -> None:
    """The crew writes, or adds, the product of rows that `round_row` has readied to out: [rows, panels * PANEL]."""
    kind, width, size, stride = matrix.kind, matrix.width, matrix.block, matrix.panels * PANEL
    blocks, lines = width // size, width * kind // 32
    panel_words = (1 + blocks + lines) * PANEL
    # Each pass over a panel asks for its share of the next one, so that memory is never idle.
    passes = (min(rows, _TASK_ROWS) + 5) // 6
    pace = panel_words // max(passes * lines, 1) + 1
    # Small tasks end together, and their weights stay in the cache while the rows pass by.
    share = max(_TASK_WEIGHTS * (1 if rows <= 16 else 2) // (width * PANEL), 1)
    columns, bands = (matrix.panels + share - 1) // share, (rows + _TASK_ROWS - 1) // _TASK_ROWS
    while next_task(hand, columns * bands):
        band, column = hand[TASK] // columns, hand[TASK] % columns
        for panel in range(column * share, min(matrix.panels, (column + 1) * share)):
            weights = floats_at(matrix.address) + panel * panel_words
            ahead = weights + panel_words
            row, end = band * _TASK_ROWS, min(rows, (band + 1) * _TASK_ROWS)
            while row < end:
                left = end - row
                height = 4 if left == 8 else min(left - left % 2, 6) if left > 1 else 1
                first, sums = row * width, out + (row * stride + panel * PANEL)
                for i in range(height):
                    for half in range(0, PANEL, LANES):
                        place, bias = sums + (i * stride + half), load(weights + half)
                        store(place, add(bias, load(place)) if adding else bias)
                factors = scales + row * blocks
                add_panel(
                    (kind, blocks, size),
                    height,
                    weights + PANEL,
                    x + first,
                    codes + first,
                    factors,
                    sums,
                    stride,
                    (ahead, pace),
                )
                row, ahead = row + height, ahead + pace * lines


@kernel
def _linear(own: Hand, _: Any, layout: Layout, x: Any, codes: Any, scales: Any, out: Any) -> None:
    hand, rows = start_of(own), len(x)
    while next_task(hand, (rows + 7) // 8):
        for row in range(hand[TASK] * 8, min(rows, (hand[TASK] + 1) * 8)):
            round_row(layout[0], row, start_of(x), start_of(codes), start_of(scales))
    barrier(hand)
    multiply_rows(hand, layout[0], rows, start_of(x), start_of(codes), start_of(scales), start_of(out), np.bool_(False))
    finish(hand)
