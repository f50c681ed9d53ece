"""Threads that run one kernel together. Each walks through the whole kernel, and takes the tasks that are still free.

Nobody waits for a thread, only for tasks that are under way. On a busy machine the caller simply does more itself.
"""

import platform
import queue
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tiltyard_kernels.jit import I32, I64, Pointer, call, instruction, routine

Hand = Any
"""One thread's int64 array: the address of the counters that all share, its place, and at TASK its task's number."""

_COUNTERS, _TICKET, _BUSY, _OFFERED, _AWAITED, TASK = range(6)
_TAKEN, _DONE = 0, 16  # On cache lines of their own.
SCRATCH_FLOATS = 2**16
_SPINS = 2000


@instruction
def _count(_: Any, hand: Any, counter: Any) -> Any:
    def write(_c: Any, builder: Any, _s: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _counter(builder, *values), I64(1), "acq_rel")

    return types.int64(hand, types.int64), write


@instruction
def _read(_: Any, hand: Any, counter: Any) -> Any:
    def write(_c: Any, builder: Any, _s: Any, values: Any) -> Any:
        return builder.load_atomic(_counter(builder, *values), "acquire", 8)

    return types.int64(hand, types.int64), write


def _counter(builder: Any, hand: Any, counter: Any) -> Any:
    return builder.gep(builder.inttoptr(builder.load(hand), I64.as_pointer()), [counter])


@instruction
def _idle(_: Any, long: Any) -> Any:
    def write(_c: Any, builder: Any, _s: Any, values: Any) -> None:
        with cgutils.if_unlikely(builder, values[0]):
            call(builder, "sched_yield", I32)
        if platform.machine() == "x86_64":
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(types.boolean), write


@routine
def _wait(hand: Pointer, done: int) -> None:
    spins = 0
    while _read(hand, _DONE) < done:
        spins += 1
        _idle(spins > _SPINS)


@routine
def next_task(hand: Pointer, tasks: int) -> bool:
    """Finish this thread's task, and take another of the `tasks` that come next, if one is left."""
    if hand[_BUSY]:
        _count(hand, _DONE)
        hand[_TICKET], hand[_BUSY] = -1, 0
    if hand[_TICKET] < 0:
        hand[_TICKET] = _count(hand, _TAKEN)
    hand[TASK] = hand[_TICKET] - hand[_OFFERED]
    if hand[TASK] >= tasks:
        hand[_OFFERED] += tasks
        return False
    _wait(hand, hand[_AWAITED])
    hand[_BUSY] = 1
    return True


@routine
def barrier(hand: Pointer) -> None:
    """Later tasks start only when all earlier ones are done."""
    hand[_AWAITED] = hand[_OFFERED]


@routine
def finish(hand: Pointer) -> None:
    _wait(hand, hand[_OFFERED])


class Crew:
    def __init__(self, threads: int) -> None:
        self._orders: list[queue.SimpleQueue[Any]] = [queue.SimpleQueue() for _ in range(threads - 1)]
        self._own = threading.local()
        for orders in self._orders:
            threading.Thread(target=self._help, args=[orders], daemon=True).start()

    def run(self, kernel: Callable[..., None], *arguments: Any, alone: bool = False) -> None:
        """The kernel gets its thread's hand and scratch before `arguments`. It must end with `finish`."""
        order = kernel, np.zeros(32, np.int64), arguments
        if not alone and getattr(kernel, "overloads", None):  # The first call compiles it, on one thread.
            for orders in self._orders:
                orders.put(order)
        self._work(*order)

    def _help(self, orders: queue.SimpleQueue[Any]) -> None:
        while True:
            self._work(*orders.get())

    def _work(self, kernel: Callable[..., None], counters: Any, arguments: Any) -> None:
        if not hasattr(self._own, "scratch"):
            self._own.scratch = aligned(SCRATCH_FLOATS)
        kernel(np.array([counters.ctypes.data, -1, 0, 0, 0, 0]), self._own.scratch, *arguments)


@cache
def the_crew() -> Crew:
    """As many threads as torch has, which follows `OMP_NUM_THREADS`."""
    return Crew(torch.get_num_threads())


def aligned(count: int, dtype: Any = np.float32) -> Any:
    """Zeros that start on a cache line. NumPy asks for huge pages, and a page takes memory only once it is written."""
    raw = np.zeros(count * np.dtype(dtype).itemsize + 64, np.uint8)
    first = -raw.ctypes.data % 64
    return raw[first : first + len(raw) - 64].view(dtype)
