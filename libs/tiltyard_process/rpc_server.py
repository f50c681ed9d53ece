"""The child's side of `rpc_client` and of `sandbox`: builds the object, then answers calls until the parent leaves."""

import os
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any, NoReturn

from tiltyard.errors import TiltyardError, TransientError
from tiltyard_process.failures import one_line
from tiltyard_process.fast_import import garbage_collection_paused
from tiltyard_process.lifeline import when_orphaned


def _serve(target: str, connection: Connection) -> NoReturn:
    instance: Any = None
    while True:
        result: Any = None
        failure: Exception | None = None
        method, args, kwargs = connection.recv()
        try:
            if method == "__init__":
                with garbage_collection_paused():
                    build = resolve_name(target)
                instance = build(*args, **kwargs)
            else:
                result = getattr(instance, method)(*args, **kwargs)
        except TiltyardError as error:
            failure = error
        except Exception as error:  # Another library's error may not survive pickling.
            traceback.print_exc()
            failure = TransientError(one_line(error))
        connection.send((result, failure))


if __name__ == "__main__":
    os.nice(int(sys.argv[3]))  # Before any thread starts, since only later ones inherit it.
    when_orphaned()
    with suppress(EOFError):
        _serve(sys.argv[1], Connection(int(sys.argv[2])))
