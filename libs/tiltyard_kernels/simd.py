"""A vector of floats as wide as the CPU's registers, for the loops that a compiler would not vectorize itself."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import codegen, config
from numba.extending import models, register_model

from tiltyard_kernels.jit import I32, call, instruction

_features = codegen.get_host_cpu_features() if (_named := vars(config)["CPU_FEATURES"]) is None else _named
FEATURES = {name[1:] for name in _features.split(",") if name.startswith("+")}
LANES = 16 if "avx512bw" in FEATURES else 8
FLOATS, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(I32, LANES)

LOG2_E = 1.4426950408889634
_EXP2 = (1.5403530e-4, 1.3333558e-3, 9.6181291e-3, 5.5504109e-2, 2.4022651e-1, 6.9314718e-1, 1.0)
"""The Taylor series of 2**x, highest power first. Between -1/2 and 1/2 it errs by 2e-7."""


class _VectorType(types.Type):
    pass


_vector = _VectorType(f"Vector{LANES}")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def exactly(operation: Callable[..., Any], a: Any, b: Any) -> Any:
    """Numba lets LLVM reorder every operation that has no flags of its own."""
    return operation(a, b, flags=["nsz"])


def write_load(builder: Any, pointer: Any, kind: Any = FLOATS) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)


def write_store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def write_splat(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, I32(0)), empty, INTEGERS(None))


def write_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, a, b, c)


def _write_larger(builder: Any, a: Any, b: Any) -> Any:
    """`b` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _write_exp2(builder: Any, x: Any) -> Any:
    """Exactly 0 from -127 down, and exactly 1 at 0. `x` is at most 127."""
    x = _write_larger(builder, FLOATS(-127.0), x)
    rounder = FLOATS(1.5 * 2**23 + 127)  # Adding it leaves the nearest whole number, biased, in the lowest bits.
    whole = exactly(builder.fadd, x, rounder)
    fraction = exactly(builder.fsub, x, exactly(builder.fsub, whole, rounder))
    series = FLOATS(_EXP2[0])
    for coefficient in _EXP2[1:]:
        series = write_fma(builder, series, fraction, FLOATS(coefficient))
    return exactly(
        builder.fmul, series, builder.bitcast(builder.shl(builder.bitcast(whole, INTEGERS), INTEGERS(23)), FLOATS)
    )


def _operation(write: Callable[..., Any]) -> Any:
    """An operation on a tuple of vectors and numbers. A number stands for a vector of it."""

    def define(_: Any, operands: Any) -> Any:
        def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
            vectors = []
            for place, kind in enumerate(operands):
                value = builder.extract_value(values[0], place)
                if kind != _vector:
                    value = write_splat(builder, context.cast(builder, value, kind, types.float32))
                vectors.append(value)
            return write(builder, *vectors)

        return _vector(operands), lower

    def spread(context: Any, *operands: Any) -> Any:
        return define(context, types.StarArgTuple.from_types(operands))

    return instruction(spread)


splat = _operation(lambda _, x: x)
add = _operation(lambda builder, a, b: exactly(builder.fadd, a, b))
subtract = _operation(lambda builder, a, b: exactly(builder.fsub, a, b))
multiply = _operation(lambda builder, a, b: exactly(builder.fmul, a, b))
divide = _operation(lambda builder, a, b: exactly(builder.fdiv, a, b))
multiply_add = _operation(write_fma)
larger = _operation(_write_larger)
smaller = _operation(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
if_less = _operation(lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered("<", a, b), yes, no))
exp2 = _operation(_write_exp2)


@instruction
def load(_: Any, pointer: Any) -> Any:
    return _vector(pointer), lambda _c, builder, _s, values: write_load(builder, values[0])


@instruction
def store(_: Any, pointer: Any, vector: Any) -> Any:
    return types.void(pointer, _vector), lambda _c, builder, _s, values: write_store(builder, *values)


@instruction
def sum_of(_: Any, vector: Any) -> Any:
    def write(_c: Any, builder: Any, _s: Any, values: Any) -> Any:
        total, half = values[0], LANES // 2
        while half:
            upper = builder.shuffle_vector(total, total, INTEGERS([(lane + half) % LANES for lane in range(LANES)]))
            total, half = exactly(builder.fadd, total, upper), half // 2
        return builder.extract_element(total, I32(0))

    return types.float32(_vector), write


@instruction
def any_over(_: Any, vector: Any, limit: Any) -> Any:
    def write(_c: Any, builder: Any, _s: Any, values: Any) -> Any:
        over = builder.bitcast(builder.fcmp_ordered(">", values[0], write_splat(builder, values[1])), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", over, over.type(0))

    return types.boolean(_vector, types.float32), write
