"""A vector of floats as wide as the CPU's registers, for the loops that a compiler would not vectorize itself."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import config
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, register_model

from tiltyard_predictor.kernels.jit import I32, I64, emit_call, intrinsic


def _cpu_features() -> set[str]:
    """Lists the features that Numba compiles for: those in `NUMBA_CPU_FEATURES`, or else this CPU's."""
    flags = config.CPU_FEATURES  # type: ignore[attr-defined]
    if flags is None:
        flags = get_host_cpu_features()
    return {flag.removeprefix("+") for flag in flags.split(",") if flag.startswith("+")}


CPU_FEATURES = _cpu_features()
LANES = 16 if "avx512bw" in CPU_FEATURES else 8
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
INT32_VECTOR = ir.VectorType(I32, LANES)

LOG2_E = 1.4426950408889634
_EXP2_SERIES = (1.5403530e-4, 1.3333558e-3, 9.6181291e-3, 5.5504109e-2, 2.4022651e-1, 6.9314718e-1, 1.0)
"""The Taylor series of 2**x, highest power first. Between -1/2 and 1/2 it errs by 2e-7."""
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


class _VectorType(types.Type):
    pass


_vector = _VectorType(f"Vector{LANES}")
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOAT_VECTOR))


def emit_strict(operation: Callable[..., Any], a: Any, b: Any) -> Any:
    """Emits an operation that LLVM may not reorder. Numba lets it reorder every one that has no flags of its own."""
    return operation(a, b, flags=["nsz"])


def emit_load(builder: Any, pointer: Any, vector_type: Any = FLOAT_VECTOR) -> Any:
    return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=4)


def emit_store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def emit_splat(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    in_first_lane = builder.insert_element(empty, scalar, I32(0))
    return builder.shuffle_vector(in_first_lane, empty, INT32_VECTOR(None))


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", FLOAT_VECTOR, a, b, c)


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    """The result is `b` if either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_select_less(builder: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), if_less, otherwise)


def _emit_exp2(builder: Any, x: Any) -> Any:
    """Computes 2**x, for `x` of at most 127. It is exactly 0 from -127 down, and exactly 1 at 0."""
    x = _emit_maximum(builder, FLOAT_VECTOR(-float(_EXPONENT_BIAS)), x)
    # Adding this leaves the nearest whole number, biased, in the lowest bits.
    rounder = FLOAT_VECTOR(1.5 * 2**_MANTISSA_BITS + _EXPONENT_BIAS)
    biased = emit_strict(builder.fadd, x, rounder)
    whole = emit_strict(builder.fsub, biased, rounder)
    fraction = emit_strict(builder.fsub, x, whole)
    series = FLOAT_VECTOR(_EXP2_SERIES[0])
    for coefficient in _EXP2_SERIES[1:]:
        series = emit_fma(builder, series, fraction, FLOAT_VECTOR(coefficient))
    exponent = builder.shl(builder.bitcast(biased, INT32_VECTOR), INT32_VECTOR(_MANTISSA_BITS))
    return emit_strict(builder.fmul, series, builder.bitcast(exponent, FLOAT_VECTOR))


def _emit_round_to_pairs(builder: Any, lower: Any, upper: Any, factor: Any) -> Any:
    """Multiplies two vectors by `factor`, and rounds them to 16-bit integers, which become the halves of each word."""
    rounder = FLOAT_VECTOR(1.5 * 2**_MANTISSA_BITS)  # Adding it leaves the nearest whole number in the lowest bits.
    lower, upper = (builder.bitcast(emit_fma(builder, x, factor, rounder), INT32_VECTOR) for x in (lower, upper))
    words = builder.or_(builder.and_(lower, INT32_VECTOR(2**16 - 1)), builder.shl(upper, INT32_VECTOR(16)))
    return builder.bitcast(words, FLOAT_VECTOR)


def _emit_as_vector(builder: Any, operand: Any) -> Any:
    if operand.type == I64:
        operand = builder.sitofp(operand, ir.FloatType())
    return operand if operand.type == FLOAT_VECTOR else emit_splat(builder, operand)


def _elementwise(emit: Callable[..., Any]) -> Any:
    """Makes an intrinsic of `emit`. Its operands are vectors or numbers, and a number is copied to every lane."""

    @intrinsic(_vector)
    def operation(builder: Any, *operands: Any) -> Any:
        return emit(builder, *(_emit_as_vector(builder, operand) for operand in operands))

    return operation


load = intrinsic(_vector)(emit_load)
store = intrinsic(types.void)(emit_store)
splat = _elementwise(lambda _, x: x)
add = _elementwise(lambda builder, a, b: emit_strict(builder.fadd, a, b))
subtract = _elementwise(lambda builder, a, b: emit_strict(builder.fsub, a, b))
multiply = _elementwise(lambda builder, a, b: emit_strict(builder.fmul, a, b))
divide = _elementwise(lambda builder, a, b: emit_strict(builder.fdiv, a, b))
multiply_add = _elementwise(emit_fma)
maximum = _elementwise(_emit_maximum)
minimum = _elementwise(lambda builder, a, b: _emit_select_less(builder, a, b, a, b))
select_less = _elementwise(_emit_select_less)
exp2 = _elementwise(_emit_exp2)
round_to_pairs = _elementwise(_emit_round_to_pairs)


@intrinsic(types.float32)
def reduce_sum(builder: Any, total: Any) -> Any:
    half = LANES // 2
    while half:
        rotation = INT32_VECTOR([(lane + half) % LANES for lane in range(LANES)])
        total = emit_strict(builder.fadd, total, builder.shuffle_vector(total, total, rotation))
        half //= 2
    return builder.extract_element(total, I32(0))


@intrinsic(types.boolean)
def any_greater(builder: Any, vector: Any, limit: Any) -> Any:
    greater = builder.fcmp_ordered(">", vector, emit_splat(builder, limit))
    mask = builder.bitcast(greater, ir.IntType(LANES))
    return builder.icmp_unsigned("!=", mask, mask.type(0))
