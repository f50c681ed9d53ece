"""The innermost loops of matmul and attention, written as LLVM instructions so that their sums stay in registers.

Quantized weights multiply activations that are rounded to 16 bits, with a scale for each block. A CPU multiplies those
twice as fast as floats, and the rounding is over a hundred times finer than that of 8-bit activations.
Attention to a prompt is in 16-bit integers too.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tiltyard_predictor.kernels.jit import I32, I64, emit_call, emit_prefetch, intrinsic
from tiltyard_predictor.kernels.simd import (
    CPU_FEATURES,
    FLOAT_VECTOR,
    INT32_VECTOR,
    LANES,
    emit_fma,
    emit_load,
    emit_splat,
    emit_store,
    emit_strict,
)

WEIGHT_TYPES = INT4, INT8, BFLOAT16, FLOAT32 = 4, 8, 16, 32
"""A weight type's value is its number of bits."""
WORD_BITS = 32
PANEL = 2 * LANES
"""How many outputs are computed together. A line of a panel's weights is this many words."""
HEIGHTS = (1, 2, 4, 6)
"""The numbers of rows that `add_panel` takes at once."""
NARROW_HEIGHTS = (1, 2, 4, 8)
"""The same for `multiply_narrow`."""
_NARROW_PREFETCH_WORDS = 256

MAX_QUERY_VECTORS = 3
TILE_QUERIES = MAX_QUERY_VECTORS * LANES
"""How many queries attend together, one in each lane."""
OUTER_ROWS = 8
"""How many rows `add_outer` computes at once."""
_OUTER_TILE_HEIGHTS = {1: 8, 2: 4, 3: 4 if LANES == 16 else 3}
"""How many of them fit in the registers, for each number of vectors."""

INT16_VECTOR = ir.VectorType(ir.IntType(16), 2 * LANES)
_INT8_VECTOR = ir.VectorType(ir.IntType(8), 2 * LANES)


def _as_value(number: Any) -> Any:
    return I64(number) if isinstance(number, int) else number


def _emit_offset(builder: Any, pointer: Any, *terms: Any) -> Any:
    """Moves a pointer by each term. A term is a Python int, an LLVM value, or a pair of those to multiply."""
    for term in terms:
        offset = builder.mul(*map(_as_value, term)) if isinstance(term, tuple) else _as_value(term)
        pointer = builder.gep(pointer, [offset])
    return pointer


def _emit_opaque(builder: Any, pointer: Any) -> Any:
    """Hides a pointer's origin. LLVM would otherwise derive each row's from the one before, in every iteration."""
    return builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], side_effect=False)


def emit_in_order(builder: Any, total: Any) -> Any:
    """Pins a sum in place. LLVM would otherwise regroup an iteration's additions, and run out of registers."""
    if "avx2" not in CPU_FEATURES:
        return total
    return builder.asm(ir.FunctionType(total.type, [total.type]), "", "=v,0", [total], side_effect=True)


def _emit_switch(builder: Any, value: Any, cases: tuple[int, ...], emit_case: Callable[[int], None]) -> None:
    """Emits a specialized copy of some code for each case, and picks one by `value` at run time."""
    end = builder.append_basic_block()
    switch = builder.switch(value, end)
    for case in cases:
        block = builder.append_basic_block()
        switch.add_case(I64(case), block)
        builder.position_at_end(block)
        emit_case(case)
        builder.branch(end)
    builder.position_at_end(end)


def emit_pair_products(builder: Any, a: Any, b: Any) -> Any:
    """Multiplies two vectors of 16-bit integers, and adds each pair of products into a 32-bit lane (pmaddwd)."""
    if "avx2" in CPU_FEATURES:
        name = "llvm.x86.avx512.pmaddw.d.512" if "avx512bw" in CPU_FEATURES else "llvm.x86.avx2.pmadd.wd"
        return emit_call(builder, name, INT32_VECTOR, a, b)
    wide = ir.VectorType(I32, 2 * LANES)
    products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
    even = builder.shuffle_vector(products, products, INT32_VECTOR(list(range(0, 2 * LANES, 2))))
    odd = builder.shuffle_vector(products, products, INT32_VECTOR(list(range(1, 2 * LANES, 2))))
    return builder.add(even, odd)


def _emit_widen_bfloat16(builder: Any, pairs: Any) -> list[Any]:
    """Gives the lower and the upper halves of a vector's words as floats. A bfloat16 is the upper half of a float32."""
    lower = builder.shl(pairs, INT32_VECTOR(16))
    upper = builder.and_(pairs, INT32_VECTOR(-(2**16)))
    return [builder.bitcast(lower, FLOAT_VECTOR), builder.bitcast(upper, FLOAT_VECTOR)]


def _emit_unpack_line(builder: Any, line: Any, bits: int) -> Iterator[list[Any]]:
    """Yields the panel's two vectors of weights for each step through one line.

    A step is a pair of inputs for integers, and one input for floats.
    """

    def load(word: int, vector_type: Any) -> Any:
        return emit_load(builder, _emit_offset(builder, line, word), vector_type)

    def load_bytes(word: int) -> Any:
        return builder.sext(load(word, _INT8_VECTOR), INT16_VECTOR)

    if bits == FLOAT32:
        yield [load(0, FLOAT_VECTOR), load(LANES, FLOAT_VECTOR)]
    elif bits == BFLOAT16:
        for word in range(0, PANEL, LANES):
            yield _emit_widen_bfloat16(builder, load(word, INT32_VECTOR))
    elif bits == INT8:
        for word in range(0, PANEL, LANES):
            yield [load_bytes(word), load_bytes(word + LANES // 2)]
    else:  # Arithmetic shifts extend the sign of each half of a byte.
        for word in range(0, PANEL, LANES // 2):
            pairs = load_bytes(word)
            lower = builder.ashr(builder.shl(pairs, INT16_VECTOR(12)), INT16_VECTOR(12))
            upper = builder.ashr(pairs, INT16_VECTOR(4))
            yield [lower, upper]


def _emit_block_sums(
    builder: Any, bits: int, words: Any, first_line: Any, line_count: Any, inputs: list[Any], prefetch: Any
) -> list[list[Any]]:
    """Multiplies one block of a panel by each row of `inputs`, and gives two vectors of unscaled sums for each row.

    `words` points at the block's weights, which are the panel's `line_count` lines from `first_line` on.
    """
    is_integer = bits <= INT8
    sum_type = INT32_VECTOR if is_integer else FLOAT_VECTOR
    inputs_per_step = 2 if is_integer else 1
    steps_per_line = WORD_BITS // bits // inputs_per_step
    prefetch_start, prefetch_stride = prefetch
    accumulators = [[cgutils.alloca_once(builder, sum_type) for _ in range(2)] for _ in inputs]
    for accumulator in chain(*accumulators):
        builder.store(sum_type(None), accumulator)

    with cgutils.for_range(builder, line_count) as loop:
        line = _emit_offset(builder, words, (loop.index, PANEL))
        line_index = builder.add(first_line, loop.index)
        emit_prefetch(builder, _emit_offset(builder, prefetch_start, (line_index, prefetch_stride)))
        for step, weight_vectors in enumerate(_emit_unpack_line(builder, line, bits)):
            for row, row_accumulators in zip(inputs, accumulators, strict=True):
                x = emit_splat(builder, builder.load(_emit_offset(builder, row, (line_index, steps_per_line), step)))
                for weights, accumulator in zip(weight_vectors, row_accumulators, strict=True):
                    if is_integer:
                        products = emit_pair_products(builder, weights, builder.bitcast(x, INT16_VECTOR))
                        total = emit_in_order(builder, builder.add(builder.load(accumulator), products))
                    else:
                        total = emit_fma(builder, weights, x, builder.load(accumulator))
                    builder.store(total, accumulator)

    sums = [[builder.load(accumulator) for accumulator in row] for row in accumulators]
    if is_integer:
        return [[builder.sitofp(total, FLOAT_VECTOR) for total in row] for row in sums]
    return sums


@intrinsic(types.void)
def add_panel(
    builder: Any,
    shape: Any,
    height: Any,
    weights: Any,
    x: Any,
    x_int16: Any,
    x_scales: Any,
    out: Any,
    stride: Any,
    prefetch: Any,
) -> None:
    """Adds the product of a panel and `height` rows to `out`. The height must be one of HEIGHTS.

    shape: the weights' bits, the number of blocks and their size; weights: for each block, its scales, then its lines;
    x and x_int16: [rows, inputs]; x_scales: [rows, blocks]; out: [rows, stride];
    prefetch: where to begin prefetching later weights, and how many words to advance with each line.
    """
    weight_bits, blocks, block_size = shape

    def emit_row_pointer(bits: int, row: int) -> Any:
        # Rounded activations are loaded in pairs, as 32-bit words.
        source = x_int16 if bits <= INT8 else x
        element = I32 if bits <= INT8 else ir.FloatType()
        start = _emit_offset(builder, source, (builder.mul(blocks, block_size), row))
        return _emit_opaque(builder, builder.bitcast(start, element.as_pointer()))

    def emit_add_to_out(row: int, sums: list[Any], weight_scales: Any) -> None:
        for column, total in zip((0, LANES), sums, strict=True):
            target = _emit_offset(builder, out, (stride, row), column)
            scales = emit_load(builder, _emit_offset(builder, weight_scales, column))
            emit_store(builder, target, emit_fma(builder, total, scales, emit_load(builder, target)))

    def emit_variant(bits: int, rows: int) -> None:
        inputs = [emit_row_pointer(bits, row) for row in range(rows)]
        line_count = builder.udiv(block_size, I64(WORD_BITS // bits))
        with cgutils.for_range(builder, blocks) as block:
            first_line = builder.mul(block.index, line_count)
            weight_scales = _emit_offset(builder, weights, (builder.add(first_line, block.index), PANEL))
            words = _emit_offset(builder, weight_scales, PANEL)
            block_sums = _emit_block_sums(builder, bits, words, first_line, line_count, inputs, prefetch)
            for row, sums in enumerate(block_sums):
                if bits <= INT8:
                    x_scale = builder.load(_emit_offset(builder, x_scales, (blocks, row), block.index))
                    x_scale = emit_splat(builder, x_scale)
                    sums = [emit_strict(builder.fmul, total, x_scale) for total in sums]
                emit_add_to_out(row, sums, weight_scales)

    def emit_heights(bits: int) -> None:
        _emit_switch(builder, height, HEIGHTS, partial(emit_variant, bits))

    _emit_switch(builder, weight_bits, WEIGHT_TYPES, emit_heights)


@intrinsic(types.void)
def multiply_narrow(
    builder: Any,
    height: Any,
    weights: Any,
    vectors: Any,
    pairs: Any,
    x: Any,
    x_stride: Any,
    out: Any,
    out_stride: Any,
    accumulate: Any,
) -> None:
    """Multiplies `height` rows by a LoRA factor, one vector of outputs at a time. The height is one of NARROW_HEIGHTS.

    weights: [vectors, pairs, LANES] words, each with the bfloat16 weights of two inputs; x: [rows, x_stride];
    out: [rows, out_stride], to which the product is added if `accumulate`.
    """

    def emit_vector(vector: Any, inputs: list[Any]) -> None:
        sums = [cgutils.alloca_once(builder, FLOAT_VECTOR) for _ in inputs]
        targets = [_emit_offset(builder, out, (out_stride, row), (vector, LANES)) for row in range(len(inputs))]
        for total, target in zip(sums, targets, strict=True):
            builder.store(builder.select(accumulate, emit_load(builder, target), FLOAT_VECTOR(None)), total)
        words = _emit_offset(builder, weights, (builder.mul(vector, pairs), LANES))
        with cgutils.for_range(builder, pairs) as pair:
            line = _emit_offset(builder, words, (pair.index, LANES))
            emit_prefetch(builder, _emit_offset(builder, line, _NARROW_PREFETCH_WORDS))
            for half, factor in enumerate(_emit_widen_bfloat16(builder, emit_load(builder, line, INT32_VECTOR))):
                for row, total in zip(inputs, sums, strict=True):
                    value = emit_splat(builder, builder.load(_emit_offset(builder, row, (pair.index, 2), half)))
                    builder.store(emit_fma(builder, factor, value, builder.load(total)), total)
        for total, target in zip(sums, targets, strict=True):
            emit_store(builder, target, builder.load(total))

    def emit_variant(rows: int) -> None:
        inputs = [_emit_opaque(builder, _emit_offset(builder, x, (x_stride, row))) for row in range(rows)]
        with cgutils.for_range(builder, vectors) as vector:
            emit_vector(vector.index, inputs)

    _emit_switch(builder, height, NARROW_HEIGHTS, emit_variant)


@intrinsic(types.void)
def add_outer(
    builder: Any, vectors: Any, a: Any, row_step: Any, step: Any, b: Any, count: Any, scales: Any, out: Any, decay: Any
) -> None:
    """Accumulates outer products, which gives attention both its scores and its weighted values. For i < OUTER_ROWS:

        out[i] = decay * out[i] + scales * the sum over k < count of a[i * row_step + k * step] . b[k]

    Each word of `a` and `b` is a pair of 16-bit integers. b: [count, TILE_QUERIES]; out: [OUTER_ROWS, TILE_QUERIES];
    scales: [TILE_QUERIES]; decay: the same, or None for 0. Only the first `vectors` vectors of each row are used.
    """
    a = builder.bitcast(a, I32.as_pointer())

    def emit_result(row: int, column: int, total: Any) -> None:
        target = _emit_offset(builder, out, row * TILE_QUERIES + column)
        scale = emit_load(builder, _emit_offset(builder, scales, column))
        result = emit_strict(builder.fmul, builder.sitofp(total, FLOAT_VECTOR), scale)
        if decay is not None:
            factor = emit_load(builder, _emit_offset(builder, decay, column))
            result = emit_fma(builder, emit_load(builder, target), factor, result)
        emit_store(builder, target, result)

    def emit_register_tile(rows: range, columns: range) -> None:
        sums = {(row, column): cgutils.alloca_once(builder, INT32_VECTOR) for row in rows for column in columns}
        for total in sums.values():
            builder.store(INT32_VECTOR(None), total)
        a_rows = {row: _emit_opaque(builder, _emit_offset(builder, a, (row_step, row))) for row in rows}
        with cgutils.for_range(builder, count) as loop:
            b_vectors = [
                emit_load(builder, _emit_offset(builder, b, (loop.index, TILE_QUERIES), column), INT16_VECTOR)
                for column in columns
            ]
            for row in rows:
                word = emit_splat(builder, builder.load(_emit_offset(builder, a_rows[row], (loop.index, step))))
                for column, b_vector in zip(columns, b_vectors, strict=True):
                    products = emit_pair_products(builder, builder.bitcast(word, INT16_VECTOR), b_vector)
                    total = sums[row, column]
                    builder.store(emit_in_order(builder, builder.add(builder.load(total), products)), total)
        for (row, column), total in sums.items():
            emit_result(row, column, builder.load(total))

    def emit_variant(width: int) -> None:
        height = _OUTER_TILE_HEIGHTS[width]
        for top in range(0, OUTER_ROWS, height):
            emit_register_tile(range(top, min(top + height, OUTER_ROWS)), range(0, width * LANES, LANES))

    _emit_switch(builder, vectors, tuple(_OUTER_TILE_HEIGHTS), emit_variant)
