"""How kernels are compiled, and the raw pointers that they work with. Nothing here checks a bound."""

import hashlib
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, overload

Function = TypeVar("Function", bound=Callable[..., Any])
Pointer = Any
"""Indexed like a C pointer. Adding a number moves it by that many elements."""

I32, I64 = ir.IntType(32), ir.IntType(64)

_SOURCES = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
# Sums may be reordered so that they vectorize. NaN stays NaN, so that a broken model is seen.
_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """One that Python calls. Numba's cache watches only the function's own file, so its name covers the others."""
    function.__qualname__ += f"_{_SOURCES.hexdigest()[:8]}"
    return cast(Function, njit(nogil=True, cache=True, **_OPTIONS)(function))


def routine(function: Function) -> Function:
    """One that only kernels call."""
    return cast(Function, njit(**dict[str, Any](_OPTIONS, no_cpython_wrapper=True))(function))


def instruction(definition: Callable[..., Any]) -> Any:
    """`definition` takes Numba's types, and returns the signature and a function that writes LLVM's instructions."""
    return intrinsic(definition)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def write_prefetch(builder: Any, pointer: Any) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, cgutils.voidptr_t), *map(I32, (0, 3, 1)))


@instruction
def prefetch(_: Any, pointer: Any) -> Any:
    return types.void(pointer), lambda _c, builder, _s, values: write_prefetch(builder, values[0])


@instruction
def start_of(_: Any, array: Any) -> Any:
    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), write


@instruction
def floats_at(_: Any, address: Any) -> Any:
    pointer = ir.FloatType().as_pointer()
    return types.CPointer(types.float32)(address), lambda _c, builder, _s, values: builder.inttoptr(values[0], pointer)


@instruction
def _moved(_: Any, pointer: Any, elements: Any) -> Any:
    return pointer(pointer, types.int64), lambda _c, builder, _s, values: builder.gep(values[0], [values[1]])


def _add_to_pointer(pointer: Any, elements: Any) -> Any:
    if isinstance(pointer, types.CPointer):
        return lambda pointer, elements: _moved(pointer, elements)
    return None


overload(operator.add, strict=False, jit_options=cast(Any, {"_nrt": False}))(_add_to_pointer)
