"""Adds LoRA adapters' products to a step's, with a different adapter for each group of rows.

`shrink` multiplies a layer's input by A, and `expand` adds the product of that and B to the layer's output. A factor is
stored in bfloat16, as [vectors of outputs, pairs of inputs, LANES, 2]: matmul's panels would be half padding.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tiltyard_predictor.kernels.jit import Pointer, float_pointer, routine
from tiltyard_predictor.kernels.microkernels import NARROW_HEIGHTS, multiply_narrow
from tiltyard_predictor.kernels.simd import LANES
from tiltyard_predictor.kernels.thread_pool import TASK, ThreadState, aligned_zeros, next_task

MAX_RANK = 512
MAX_GROUP_ROWS = 32
_MAX_SIBLINGS = 3
"""The most matrices that read one input: those of the queries, keys and values."""
REDUCED_STRIDE = _MAX_SIBLINGS * MAX_RANK + LANES
"""The floats for one row's products with A. The odd vector keeps the rows in different sets of the cache."""
_COLUMN_PARTS = 2
"""`expand` cuts a group's outputs into so many tasks, since a step may have only one group."""
_MAX_HEIGHT = max(NARROW_HEIGHTS)

FACTORS = np.dtype([(name, np.int64) for name in ("a_address", "b_address", "rank")])
"""One adapter's factors for one matrix. The rank is 0 if it has none."""
ROW_GROUP = np.dtype([(name, np.int64) for name in ("adapter", "first_row", "rows")])
"""Up to MAX_GROUP_ROWS rows in a row that take the same adapter."""


class PackedFactor(NamedTuple):
    words: Tensor
    outputs: int
    inputs: int

    def unpack(self) -> Tensor:
        """Gives [outputs, inputs]."""
        return self.words.transpose(1, 2).flatten(2).flatten(0, 1)[: self.outputs, : self.inputs]


def pack_factors(factors: Sequence[Tensor]) -> list[PackedFactor]:
    """Packs matrices of [outputs, inputs] into one allocation, which goes back to the system with the last of them."""
    shapes = [torch.Size([-(-len(factor) // LANES), -(-factor.shape[1] // 2), LANES, 2]) for factor in factors]
    sizes = [shape.numel() for shape in shapes]
    storage = torch.from_numpy(aligned_zeros(sum(sizes), np.int16)).view(torch.bfloat16)
    packed = []
    for factor, shape, words in zip(factors, shapes, storage.split(sizes), strict=True):
        outputs, inputs = factor.shape
        padded = pad(factor, (0, inputs % 2, 0, -outputs % LANES))
        words = words.view(shape).copy_(padded.view(shape[0], LANES, shape[1], 2).transpose(1, 2))
        packed.append(PackedFactor(words, outputs, inputs))
    return packed


@routine
def _multiply(
    weights: Pointer,
    vectors: int,
    pairs: int,
    rows: int,
    x: Pointer,
    x_stride: int,
    out: Pointer,
    out_stride: int,
    accumulate: np.bool_,
) -> None:
    row = 0
    while row < rows:
        height = _MAX_HEIGHT
        while height > rows - row:
            height //= 2
        source = x + row * x_stride
        target = out + row * out_stride
        multiply_narrow(height, weights, vectors, pairs, source, x_stride, target, out_stride, accumulate)
        row += height


@routine
def shrink(thread: ThreadState, adapters: Any, first: int, count: int, width: int, rows: int, x: Pointer) -> None:
    """Multiplies x, [rows, width], by the A of `count` matrices from `first` on, as tasks for the pool.

    adapters: FACTORS of [adapters, matrices], the ROW_GROUPs, and the address of [rows, REDUCED_STRIDE] floats.
    """
    table, groups, reduced_address = adapters
    overwrite = np.bool_(False)
    while next_task(thread, len(groups) * count):
        group = groups[thread[TASK] // count]
        sibling = thread[TASK] % count
        factors = table[group.adapter, first + sibling]
        if group.first_row < rows:
            vectors = (factors.rank + LANES - 1) // LANES
            source = x + group.first_row * width
            reduced = float_pointer(reduced_address) + (group.first_row * REDUCED_STRIDE + sibling * MAX_RANK)
            a = float_pointer(factors.a_address)
            _multiply(a, vectors, width // 2, group.rows, source, width, reduced, REDUCED_STRIDE, overwrite)


@routine
def expand(thread: ThreadState, adapters: Any, first: int, sibling: int, outputs: int, rows: int, out: Pointer) -> None:
    """Adds to out, [rows, outputs], the product of B and what `shrink` left for the matrix `first + sibling`."""
    table, groups, reduced_address = adapters
    accumulate = np.bool_(True)
    while next_task(thread, len(groups) * _COLUMN_PARTS):
        group = groups[thread[TASK] // _COLUMN_PARTS]
        part = thread[TASK] % _COLUMN_PARTS
        factors = table[group.adapter, first + sibling]
        if factors.rank and group.first_row < rows:
            pairs = (factors.rank + 1) // 2
            start = outputs // LANES * part // _COLUMN_PARTS
            end = outputs // LANES * (part + 1) // _COLUMN_PARTS
            reduced = float_pointer(reduced_address) + (group.first_row * REDUCED_STRIDE + sibling * MAX_RANK)
            b = float_pointer(factors.b_address) + start * pairs * LANES
            target = out + (group.first_row * outputs + start * LANES)
            _multiply(b, end - start, pairs, group.rows, reduced, REDUCED_STRIDE, target, outputs, accumulate)
