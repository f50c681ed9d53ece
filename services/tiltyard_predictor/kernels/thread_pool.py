"""Threads that run one kernel together. Each walks through the whole kernel, and takes the tasks that are still free.

Nobody waits for a thread, only for tasks that are under way. On a busy machine the caller simply does more itself.
"""

import platform
import queue
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tiltyard_predictor.kernels.jit import I32, I64, emit_call, intrinsic, routine

ThreadState = Any
"""A pointer to one thread's own int64 fields, which the constants below index."""

_COUNTERS = 0  # The address of the counters that all threads share.
_TICKET = 1  # The task that it has claimed, numbered from the start of the kernel, or _NO_TICKET.
_BUSY = 2  # Whether it is working on that task.
_LOOP_START = 3  # The number of the current loop's first task, which is how many the earlier loops had.
_BARRIER = 4  # How many tasks must be done before it starts another.
TASK = 5  # Its task, numbered from the start of the current loop.
THREADS = 6  # How many threads the pool has.
_STATE_FIELDS = 7
_NO_TICKET = -1

# The shared counters, of tasks claimed and tasks done, are on cache lines of their own.
_CLAIMED = 0
_DONE = 16
_COUNTER_FIELDS = 32

SCRATCH_FLOATS = 2**16
_SPINS_BEFORE_YIELD = 2000
_CACHE_LINE_BYTES = 64


def _emit_counter_pointer(builder: Any, thread: Any, counter: Any) -> Any:
    counters = builder.inttoptr(builder.load(thread), I64.as_pointer())
    return builder.gep(counters, [counter])


@intrinsic(types.int64)
def _atomic_increment(builder: Any, thread: Any, counter: Any) -> Any:
    """Adds 1 to a shared counter, and returns what it held before."""
    return builder.atomic_rmw("add", _emit_counter_pointer(builder, thread, counter), I64(1), "acq_rel")


@intrinsic(types.int64)
def _atomic_load(builder: Any, thread: Any, counter: Any) -> Any:
    return builder.load_atomic(_emit_counter_pointer(builder, thread, counter), "acquire", align=8)


@intrinsic(types.void)
def _pause(builder: Any, yield_cpu: Any) -> None:
    with cgutils.if_unlikely(builder, yield_cpu):
        emit_call(builder, "sched_yield", I32)
    if platform.machine() == "x86_64":
        emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType())


@routine
def _wait_until_done(thread: ThreadState, tasks: int) -> None:
    spins = 0
    while _atomic_load(thread, _DONE) < tasks:
        spins += 1
        _pause(spins > _SPINS_BEFORE_YIELD)


@routine
def next_task(thread: ThreadState, tasks: int) -> bool:
    """Drives a parallel loop of so many `tasks`: `while next_task(thread, tasks)`, with `thread[TASK]` as the index.

    It marks this thread's last task as done, and claims another. A claim past the loop's end is kept for a later loop.
    """
    if thread[_BUSY]:
        _atomic_increment(thread, _DONE)
        thread[_TICKET] = _NO_TICKET
        thread[_BUSY] = 0
    if thread[_TICKET] < 0:
        thread[_TICKET] = _atomic_increment(thread, _CLAIMED)
    thread[TASK] = thread[_TICKET] - thread[_LOOP_START]
    if thread[TASK] >= tasks:
        thread[_LOOP_START] += tasks
        return False
    _wait_until_done(thread, thread[_BARRIER])
    thread[_BUSY] = 1
    return True


@routine
def barrier(thread: ThreadState) -> None:
    """Makes later tasks start only when all earlier ones are done."""
    thread[_BARRIER] = thread[_LOOP_START]


@routine
def finish(thread: ThreadState) -> None:
    """Waits until all the kernel's tasks are done."""
    _wait_until_done(thread, thread[_LOOP_START])


class ThreadPool:
    """Runs kernels on so many threads, of which the caller's is one."""

    def __init__(self, threads: int) -> None:
        self._queues: list[queue.SimpleQueue[Callable[[], None]]] = [queue.SimpleQueue() for _ in range(threads - 1)]
        self._thread_local = threading.local()
        for launches in self._queues:
            threading.Thread(target=self._run_forever, args=[launches], daemon=True).start()

    def run(self, kernel: Callable[..., None], *arguments: Any, single_thread: bool = False) -> None:
        """The kernel gets its thread's state and scratch arrays before `arguments`. It must end with `finish`."""
        launch = partial(self._run_on_this_thread, kernel, np.zeros(_COUNTER_FIELDS, np.int64), arguments)
        is_compiled = bool(getattr(kernel, "overloads", None))  # The first call compiles it, on one thread.
        if is_compiled and not single_thread:
            for launches in self._queues:
                launches.put(launch)
        launch()

    def _run_forever(self, launches: queue.SimpleQueue[Callable[[], None]]) -> None:
        while True:
            launches.get()()

    def _run_on_this_thread(self, kernel: Callable[..., None], counters: Any, arguments: tuple[Any, ...]) -> None:
        if not hasattr(self._thread_local, "scratch"):
            self._thread_local.scratch = aligned_zeros(SCRATCH_FLOATS)
        state = np.zeros(_STATE_FIELDS, np.int64)
        state[_COUNTERS] = counters.ctypes.data
        state[_TICKET] = _NO_TICKET
        state[THREADS] = len(self._queues) + 1
        kernel(state, self._thread_local.scratch, *arguments)


@cache
def shared_pool() -> ThreadPool:
    """The process has one pool. It has as many threads as torch, which follows `OMP_NUM_THREADS`."""
    return ThreadPool(torch.get_num_threads())


def aligned_zeros(count: int, dtype: Any = np.float32) -> Any:
    """Allocates zeros that start on a cache line.

    NumPy asks for huge pages, and a page takes memory only once it is written.
    """
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE_BYTES
    return raw[start : start + size].view(dtype)
