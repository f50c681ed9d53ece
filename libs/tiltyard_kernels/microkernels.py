"""The two innermost loops, written out as LLVM instructions so that their sums stay in registers.

Quantized weights meet activations that are rounded to 16 bits, with a scale for each block. A CPU multiplies those
twice as fast as floats, and the rounding is over a hundred times finer than that of 8-bit activations.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tiltyard_kernels.jit import I32, I64, call, instruction, write_prefetch
from tiltyard_kernels.simd import (
    FEATURES,
    FLOATS,
    INTEGERS,
    LANES,
    exactly,
    write_fma,
    write_load,
    write_splat,
    write_store,
)

INT4, INT8, BFLOAT16, FLOAT32 = 4, 8, 16, 32
"""The kinds of weight, named by their bits."""
PANEL = 2 * LANES
"""How many outputs are computed together."""
HEIGHTS = (1, 2, 4, 6)
SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_BYTES = ir.VectorType(ir.IntType(8), 2 * LANES)


def _at(builder: Any, pointer: Any, *terms: Any) -> Any:
    """A term is a number, a value, or a pair of them to multiply."""
    for term in terms:
        factors = [I64(part) if isinstance(part, int) else part for part in (term if type(term) is tuple else [term])]
        pointer = builder.gep(pointer, [builder.mul(*factors) if len(factors) > 1 else factors[0]])
    return pointer


def _opaque(builder: Any, pointer: Any) -> Any:
    """The same pointer. LLVM would otherwise derive each row's from the one before, anew in every round of a loop."""
    return builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], False)


def _switch(builder: Any, value: Any, cases: tuple[int, ...], write: Callable[[int], None]) -> None:
    end = builder.append_basic_block()
    switch = builder.switch(value, end)
    for case in cases:
        switch.add_case(I64(case), block := builder.append_basic_block())
        builder.position_at_end(block)
        write(case)
        builder.branch(end)
    builder.position_at_end(end)


def pair_products(builder: Any, a: Any, b: Any) -> Any:
    """In each 32-bit lane, the sum of the products of its two 16-bit halves."""
    if "avx2" in FEATURES:
        name = "llvm.x86.avx512.pmaddw.d.512" if "avx512bw" in FEATURES else "llvm.x86.avx2.pmadd.wd"
        return call(builder, name, INTEGERS, a, b)
    wide = ir.VectorType(I32, 2 * LANES)
    products = builder.mul(builder.sext(a, wide), builder.sext(b, wide))
    halves = [builder.shuffle_vector(products, products, INTEGERS(list(range(odd, 2 * LANES, 2)))) for odd in (0, 1)]
    return builder.add(*halves)


def _steps(builder: Any, words: Any, kind: int) -> Iterator[list[Any]]:
    """The panel's two vectors of weights for each step through a cache line's worth of words.

    A step is a pair of inputs for integers, and one input for floats.
    """
    if kind == FLOAT32:
        yield [write_load(builder, _at(builder, words, half)) for half in (0, LANES)]
    for first in range(0, PANEL, LANES) if kind == BFLOAT16 else ():
        word = write_load(builder, _at(builder, words, first), INTEGERS)
        halves = builder.shl(word, INTEGERS(16)), builder.and_(word, INTEGERS(-(2**16)))
        yield [builder.bitcast(half, FLOATS) for half in halves]
    for first in range(0, PANEL, LANES * kind // 8) if kind <= INT8 else ():
        shorts = builder.sext(write_load(builder, _at(builder, words, first), _BYTES), SHORTS)
        if kind == INT8:
            yield [shorts, builder.sext(write_load(builder, _at(builder, words, first + LANES // 2), _BYTES), SHORTS)]
        else:
            yield [builder.ashr(builder.shl(shorts, SHORTS(12)), SHORTS(12)), builder.ashr(shorts, SHORTS(4))]


def _block_sums(
    builder: Any, words: Any, lines: Any, inputs: list[Any], first: Any, ahead: Any, kind: int
) -> list[list[Any]]:
    """For each row of `inputs`, its two vectors of sums over so many `lines` of words, from the line `first` on."""
    whole = kind <= INT8
    steps = (16 if whole else 32) // kind
    sums = [[cgutils.alloca_once(builder, INTEGERS if whole else FLOATS) for _ in range(2)] for _ in inputs]
    for total in chain(*sums):
        builder.store((INTEGERS if whole else FLOATS)(None), total)
    with cgutils.for_range(builder, lines) as loop:
        here, line = _at(builder, words, (loop.index, PANEL)), builder.add(first, loop.index)
        write_prefetch(builder, _at(builder, ahead[0], (line, ahead[1])))
        for step, operands in enumerate(_steps(builder, here, kind)):
            for row, totals in zip(inputs, sums, strict=True):
                value = write_splat(builder, builder.load(_at(builder, row, (line, steps), step)))
                for weights, total in zip(operands, totals, strict=True):
                    if whole:
                        products = pair_products(builder, weights, builder.bitcast(value, SHORTS))
                        builder.store(in_order(builder, builder.add(builder.load(total), products)), total)
                    else:
                        builder.store(write_fma(builder, weights, value, builder.load(total)), total)
    loaded = [[builder.load(total) for total in totals] for totals in sums]
    return [[builder.sitofp(total, FLOATS) for total in totals] for totals in loaded] if whole else loaded


def in_order(builder: Any, total: Any) -> Any:
    """The same sum. LLVM would otherwise regroup a round's additions, and run out of registers."""
    if "avx2" not in FEATURES:
        return total
    return builder.asm(ir.FunctionType(total.type, [total.type]), "", "=v,0", [total], True)


@instruction
def add_panel(
    _: Any, matrix: Any, height: Any, weights: Any, x: Any, codes: Any, scales: Any, out: Any, stride: Any, ahead: Any
) -> Any:
    """Adds the product of a panel and one of the HEIGHTS of rows to `out`.

    matrix: its kind, blocks and their size; weights: for each block, the scales and then the words;
    x and codes: [rows, inputs]; scales: [rows, blocks]; out: [rows, stride];
    ahead: where to begin asking for later weights, and how many words to go on by with each line.
    """

    def write(_c: Any, builder: Any, _s: Any, values: Any) -> None:
        matrix, height, weights, x, codes, scales, out, stride, ahead = values
        kind, blocks, size = cgutils.unpack_tuple(builder, matrix)

        def variant(bits: int, rows: int) -> None:
            source, element = (codes, I32) if bits <= INT8 else (x, ir.FloatType())
            starts = (_at(builder, source, (builder.mul(blocks, size), row)) for row in range(rows))
            inputs = [_opaque(builder, builder.bitcast(start, element.as_pointer())) for start in starts]
            lines = builder.udiv(size, I64(32 // bits))
            with cgutils.for_range(builder, blocks) as block:
                first = builder.mul(block.index, lines)
                factors = _at(builder, weights, (builder.add(first, block.index), PANEL))
                for row, totals in enumerate(
                    _block_sums(
                        builder,
                        _at(builder, factors, PANEL),
                        lines,
                        inputs,
                        first,
                        cgutils.unpack_tuple(builder, ahead),
                        bits,
                    )
                ):
                    if bits <= INT8:
                        scale = write_splat(builder, builder.load(_at(builder, scales, (blocks, row), block.index)))
                        totals = [exactly(builder.fmul, total, scale) for total in totals]
                    for half, total in zip((0, LANES), totals, strict=True):
                        place, factor = _at(builder, out, (stride, row), half), _at(builder, factors, half)
                        summed = write_fma(builder, total, write_load(builder, factor), write_load(builder, place))
                        write_store(builder, place, summed)

        kinds = (INT4, INT8, BFLOAT16, FLOAT32)
        _switch(builder, kind, kinds, lambda bits: _switch(builder, height, HEIGHTS, lambda rows: variant(bits, rows)))

    return types.void(matrix, types.int64, weights, x, codes, scales, out, types.int64, ahead), write


MOST_VECTORS = 3
QUERIES = MOST_VECTORS * LANES
"""How many queries attend together, one in each lane."""
OUTER_ROWS = 8


@instruction
def add_outer(_: Any, vectors: Any, a: Any, row_step: Any, step: Any, b: Any, count: Any, out: Any, keep: Any) -> Any:
    """out[i] = keep * out[i] + the sum over k < count of a[i * row_step + k * step] * b[k], for i < OUTER_ROWS.

    b: [count, QUERIES]; out: [OUTER_ROWS, QUERIES]; keep: [QUERIES], or None for 0. Only `vectors` vectors are used.
    """
    keeping = keep != types.none

    def write(_c: Any, builder: Any, _s: Any, values: Any) -> None:
        vectors, a, row_step, step, b, count, out, keep = values

        def tile(rows: range, columns: range) -> None:
            sums = {(row, column): cgutils.alloca_once(builder, FLOATS) for row in rows for column in columns}
            for (row, column), total in sums.items():
                first = FLOATS(None)
                if keeping:
                    kept = write_load(builder, _at(builder, out, row * QUERIES + column))
                    first = exactly(builder.fmul, kept, write_load(builder, _at(builder, keep, column)))
                builder.store(first, total)
            starts = {row: _opaque(builder, _at(builder, a, (row_step, row))) for row in rows}
            with cgutils.for_range(builder, count) as loop:
                lanes = [write_load(builder, _at(builder, b, (loop.index, QUERIES), column)) for column in columns]
                for row in rows:
                    value = write_splat(builder, builder.load(_at(builder, starts[row], (loop.index, step))))
                    for column, vector in zip(columns, lanes, strict=True):
                        total = sums[row, column]
                        builder.store(write_fma(builder, value, vector, builder.load(total)), total)
            for (row, column), total in sums.items():
                write_store(builder, _at(builder, out, row * QUERIES + column), builder.load(total))

        def variant(width: int) -> None:
            height = OUTER_ROWS if width == 1 else OUTER_ROWS // 2
            for top in range(0, OUTER_ROWS, height):
                tile(range(top, top + height), range(0, width * LANES, LANES))

        _switch(builder, vectors, tuple(range(1, MOST_VECTORS + 1)), variant)

    whole = types.int64
    return types.void(whole, a, whole, whole, b, whole, out, keep), write
