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


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Defines an operation in LLVM instructions. This is Numba's decorator, typed so that mypy accepts the calls.

    `definition` takes Numba's types, and returns the signature and a function that emits the instructions.
    """
    return extending.intrinsic(definition)


def emit_call(builder: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    for_reading = I32(0)
    highest_locality = I32(3)
    data_cache = I32(1)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, highest_locality, data_cache)


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, arguments[0])

    return types.void(pointer), codegen


@intrinsic
def data_pointer(_: Any, array: Any) -> Any:
    """Points at an array's first element."""

    def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), codegen


@intrinsic
def float_pointer(_: Any, address: Any) -> Any:
    """Turns an integer address into a pointer to float32."""

    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(address), codegen


@intrinsic
def as_int16(_: Any, pointer: Any) -> Any:
    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(16).as_pointer())

    return types.CPointer(types.int16)(pointer), codegen


@intrinsic
def _advance(_: Any, pointer: Any, elements: Any) -> Any:
    def codegen(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        start, offset = arguments
        return builder.gep(start, [offset])

    return pointer(pointer, types.int64), codegen


def _add_to_pointer(pointer: Any, elements: Any) -> Any:
    if isinstance(pointer, types.CPointer):
        return lambda pointer, elements: _advance(pointer, elements)
    return None


extending.overload(operator.add, strict=False, jit_options=cast(Any, {"_nrt": False}))(_add_to_pointer)
