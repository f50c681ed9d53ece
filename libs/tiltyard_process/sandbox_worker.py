"""The child's side of `sandbox`: answers calls under the limits, until the parent leaves."""

import gc
import os
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any

from tiltyard.errors import TiltyardError, one_line
from tiltyard_process.lifeline import end_with_lifeline
from tiltyard_process.limits import cpu_limit, memory_limit


def _outcome(function: Callable[..., Any], seconds: float, args: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    try:
        with cpu_limit(seconds):
            return function(*args), None
    except (MemoryError, TiltyardError) as error:
        return None, error
    except Exception as error:  # Another library's error may not survive pickling.
        return None, TiltyardError(one_line(error))


def _serve(target: str, memory: int, connection: Connection) -> None:
    function = resolve_name(target)
    try:
        connection.send("ready")
        with memory_limit(memory):
            while True:
                connection.send(_outcome(function, *connection.recv()))
                gc.collect()  # One call's garbage must not count against the next. The imports are frozen.
    finally:
        os._exit(0)


if __name__ == "__main__":
    end_with_lifeline()
    _serve(sys.argv[1], int(sys.argv[2]), Connection(int(sys.argv[3])))
