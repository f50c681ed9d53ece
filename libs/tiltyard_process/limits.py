"""Limits that a child process puts on itself, for a block of work on untrusted input."""

import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """The system kills the process if the block takes more processor time, even inside a call into C.

    A block within another has its own time, which does not count against the outer one.
    """
    outer_seconds, _ = signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, outer_seconds)


@contextmanager
def memory_limit(size: int) -> Iterator[None]:
    """An allocation raises MemoryError once the block has taken `size` more bytes. Only Linux enforces it."""
    if sys.platform != "linux":
        yield
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + size
    if soft != resource.RLIM_INFINITY:
        limit = min(limit, soft)
    resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
