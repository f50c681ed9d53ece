"""The child's side of `rpc_client`: builds the object, then answers calls until the parent leaves."""

import pickle
import socket
import sys
import traceback
from pkgutil import resolve_name
from typing import Any

from tiltyard.errors import PermanentError, TransientError, one_line
from tiltyard_process.fast_import import garbage_collection_paused
from tiltyard_process.lifeline import when_orphaned


def _serve(target: str, channel: socket.socket) -> None:
    instance: Any = None
    calls = channel.makefile("rb")
    while calls.peek(1):
        result: Any = None
        failure: Exception | None = None
        method, args, kwargs = pickle.load(calls)
        try:
            if method == "__init__":
                with garbage_collection_paused():
                    build = resolve_name(target)
                instance = build(*args, **kwargs)
            else:
                result = getattr(instance, method)(*args, **kwargs)
        except (PermanentError, TransientError) as error:
            failure = error
        except Exception as error:
            traceback.print_exc()
            failure = TransientError(one_line(error))
        response = pickle.dumps((result, failure))
        channel.sendall(len(response).to_bytes(8) + response)


if __name__ == "__main__":
    when_orphaned()
    _serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])))
