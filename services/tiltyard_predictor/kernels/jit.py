"""How kernels are compiled, and the raw pointers that they work with. Nothing here checks a bound.

Throughout the package, a function named `emit_...` runs at compile time and appends LLVM instructions to a builder.
"""

import hashlib
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils

Function = TypeVar("Function", bound=Callable[..., Any])
Pointer = Any
"""Indexed like a C pointer. Adding a number moves it by that many elements."""
Struct = Any
"""One element of a structured NumPy array. A kernel reads its fields as attributes."""

I32 = ir.IntType(32)
I64 = ir.IntType(64)

_SOURCE_HASH = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
# Sums may be reordered so that they vectorize. NaN stays NaN, so that a broken model is seen.
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compiles a function that Python calls. It releases the GIL, and is cached on disk.

    Numba's cache watches only the function's own file, so the name gets a hash of all the package's sources.
    """
    function.__qualname__ += f"_{_SOURCE_HASH.hexdigest()[:8]}"
    return cast(Function, njit(nogil=True, cache=True, **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """Compiles a function that only other compiled code calls."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
    return cast(Function, njit(**options)(function))


def intrinsic(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes an operation for compiled code of a function that takes a builder and the operands, and emits instructions.

    `result` is the Numba type of what it gives, or a function that finds this from the first operand's type.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def definition(_: Any, *operand_types: Any) -> Any:
            operands_type = types.StarArgTuple.from_types(operand_types)
            result_type = result if isinstance(result, types.Type) else result(operand_types[0])

            def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
                return emit(builder, *_emit_operand(context, builder, arguments[0], operands_type))

            return result_type(operands_type), codegen

        return extending.intrinsic(definition)

    return define


def _emit_operand(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    """Integers arrive in 64 bits and floats in 32. An array arrives as a pointer to its data, and a tuple as a list."""
    if isinstance(numba_type, types.Number):
        wanted = types.int64 if isinstance(numba_type, types.Integer) else types.float32
        return context.cast(builder, value, numba_type, wanted)
    if isinstance(numba_type, types.Array):
        return context.make_array(numba_type)(context, builder, value).data
    if isinstance(numba_type, types.Tuple | types.UniTuple):
        members = zip(cgutils.unpack_tuple(builder, value), numba_type.types, strict=True)
        return [_emit_operand(context, builder, *member) for member in members]
    return None if numba_type == types.none else value


def emit_call(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    for_reading = I32(0)
    highest_locality = I32(3)
    data_cache = I32(1)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, highest_locality, data_cache)


prefetch = intrinsic(types.void)(emit_prefetch)


@intrinsic(lambda array: types.CPointer(array.dtype))
def data_pointer(_: Any, data: Any) -> Any:
    """Points at an array's first element."""
    return data


@intrinsic(types.CPointer(types.float32))
def float_pointer(builder: Any, address: Any) -> Any:
    """Turns an integer address into a pointer to float32."""
    return builder.inttoptr(address, ir.FloatType().as_pointer())


@intrinsic(types.CPointer(types.int16))
def as_int16(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, ir.IntType(16).as_pointer())


@intrinsic(lambda pointer: pointer)
def _advance(builder: Any, pointer: Any, elements: Any) -> Any:
    return builder.gep(pointer, [elements])


def _add_to_pointer(pointer: Any, elements: Any) -> Any:
    if isinstance(pointer, types.CPointer):
        return lambda pointer, elements: _advance(pointer, elements)
    return None


extending.overload(operator.add, strict=False, jit_options=cast(Any, {"_nrt": False}))(_add_to_pointer)
