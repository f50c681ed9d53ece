"""The child's side of `sandbox`: forks a worker for each socket that it is sent, until the parent leaves."""

import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any, NoReturn

from tiltyard_process.fast_import import garbage_collection_paused
from tiltyard_process.limits import cpu_limit, memory_limit


def _serve(target: str, memory: int) -> NoReturn:
    with garbage_collection_paused():
        function = resolve_name(target)
    control = socket.socket(fileno=sys.stdin.fileno())
    workers: list[int] = []
    while True:
        _, descriptors, _, _ = socket.recv_fds(control, 1, 1)
        if not descriptors:
            break
        workers = [worker for worker in workers if _is_running(worker)]
        with Connection(descriptors[0]) as connection:
            worker = os.fork()
            if worker == 0:
                control.close()
                _work(function, connection, memory)
            workers.append(worker)
    for worker in workers:  # One that is busy would not notice that the parent has left.
        os.kill(worker, signal.SIGKILL)
        os.waitpid(worker, 0)
    os._exit(0)


def _is_running(worker: int) -> bool:
    """It also reaps a worker that has ended."""
    ended, _ = os.waitpid(worker, os.WNOHANG)
    return not ended


def _work(function: Callable[..., Any], connection: Connection, memory: int) -> NoReturn:
    """Answer calls until the parent closes the connection."""
    try:
        connection.send("ready")
        with memory_limit(memory):
            while True:
                seconds, args, kwargs = connection.recv()
                connection.send(_outcome(function, seconds, args, kwargs))
                gc.collect()  # One call's garbage must not count against the next. The imports are frozen.
    finally:
        os._exit(0)


def _outcome(
    function: Callable[..., Any], seconds: float, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Exception | None]:
    try:
        with cpu_limit(seconds):
            return function(*args, **kwargs), None
    except MemoryError:
        return None, MemoryError()
    except Exception as error:
        return None, _as_our_error(error)


def _as_our_error(error: Exception) -> Exception:
    """Another library's error may not survive pickling."""
    from tiltyard.errors import TiltyardError, one_line  # The package takes far longer to import than all the rest.

    return error if isinstance(error, TiltyardError) else TiltyardError(one_line(error))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when to stop.
    _serve(sys.argv[1], int(sys.argv[2]))
