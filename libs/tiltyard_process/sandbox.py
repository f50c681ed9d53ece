"""Runs a function on untrusted input, such as a chat template, under limits of processor time and memory.

A server process imports the function once and forks the workers, so a worker that was killed is replaced in
milliseconds. There are two workers. Every call starts on the quick one, with a tenth of its time, and only a call that
needs more starts again on the slow one. So a call that never ends delays the others by that tenth, and however many
there are, they take the memory of two.

Time is the processor's and not the clock's, so a busy machine fails no call.

A child of the fork server has the imports already, so it forks its sandboxes' servers as it starts.
"""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Generic, ParamSpec, Self, TypeVar
from weakref import WeakSet

import psutil

from tiltyard.errors import TiltyardError, TransientError
from tiltyard_process.environment import python_module, without_secrets

Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")
StartServer = Callable[[list[str], socket.socket], psutil.Process]
"""Takes a server's command and its standard input."""

QUICK_SHARE = 0.1
SLOW_QUEUE_SECONDS = 2.0
"""How long a slow call waits for the slow calls before it. Without an end, they would use up the caller's threads."""
SILENCE_SECONDS = 120.0
"""How long by the clock, beyond its processor time, a worker may be silent. Only a stopped process is."""

_GRACE_SECONDS = 1.0
_SERVER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
"""A process that forks must have no threads, and importing numpy would start some."""

_sandboxes: "WeakSet[Sandbox[Any, Any]]" = WeakSet()


class LimitExceeded(TiltyardError):
    """The message completes a sentence about the call, as in "took more than 0.5 s"."""


class _WorkerDied(Exception):
    pass


class _Worker:
    """The parent's side of one worker, which is forked when it is first needed and after each death."""

    def __init__(self, fork: Callable[[], Connection]) -> None:
        self.lock = threading.Lock()
        self._fork = fork
        self._connection: Connection | None = None

    def call(self, seconds: float, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._connection and self._connection.poll():  # An idle worker says nothing, so it has been killed.
            self.close()
        if self._connection is None:
            self._connection = self._fork()
        try:
            self._connection.send((seconds, args, kwargs))
            if not self._connection.poll(seconds + SILENCE_SECONDS):
                raise TimeoutError
            result, error = self._connection.recv()
        except (EOFError, OSError) as lost:
            self.close()
            raise _WorkerDied from lost
        if error:
            raise error
        return result

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def _start_anew(command: list[str], stdin: socket.socket) -> psutil.Process:
    return psutil.Popen(command, stdin=stdin.fileno(), env=without_secrets(os.environ) | _SERVER_ENVIRONMENT)


def _ends_within(process: psutil.Process, seconds: float) -> bool:
    try:
        process.wait(seconds)
    except psutil.TimeoutExpired:
        return False
    return True


class Sandbox(Generic[Parameters, Result]):
    """Calls block, and may come from many threads. The processes end with `close`, or with this process."""

    def __init__(self, function: Callable[Parameters, Result], *, memory: int) -> None:
        """`function` must be at the top level of a module. `memory` is the bytes that a worker may allocate."""
        self._target = f"{function.__module__}:{function.__name__}"
        self._memory = memory
        self._command = python_module("tiltyard_process.sandbox_worker", self._target, str(memory))
        self._server_lock = threading.RLock()
        self._server: tuple[psutil.Process, socket.socket] | None = None
        self._quick = _Worker(self._fork_worker)
        self._slow = _Worker(self._fork_worker)
        _sandboxes.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Have the server do its imports now, rather than in the first call. It does not wait for them."""
        self._running_server()

    def start_server_with(self, start: StartServer) -> None:
        """Have `start` make the server. If that one dies, the next starts in the usual way."""
        ours, theirs = socket.socketpair()
        with theirs:
            self._server = start(self._command, theirs), ours

    def call(self, seconds: float, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        """Call the function with `seconds` of processor time. It may be run twice, so it should have no effects."""
        result: Result
        try:
            with suppress(_WorkerDied), self._quick.lock:
                result = self._quick.call(seconds * QUICK_SHARE, args, kwargs)
                return result
            result = self._call_slowly(seconds, args, kwargs)
        except _WorkerDied:
            raise LimitExceeded(f"took more than {seconds:.2g} s") from None
        except MemoryError:
            raise LimitExceeded(f"needed more than {self._memory // 2**20} MiB of memory") from None
        return result

    def close(self) -> None:
        self._quick.close()
        self._slow.close()
        self._stop_server()

    def _call_slowly(self, seconds: float, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._slow.lock.acquire(timeout=SLOW_QUEUE_SECONDS):
            raise LimitExceeded(f"took more than {seconds * QUICK_SHARE:.2g} s, while other slow calls were waiting")
        try:
            return self._slow.call(seconds, args, kwargs)
        finally:
            self._slow.lock.release()

    def _running_server(self) -> socket.socket:
        """The socket to the server. It is the server's standard input, and so its lifeline too."""
        with self._server_lock:
            if self._server and _ends_within(self._server[0], 0):
                self._stop_server()
            if self._server is None:
                self.start_server_with(_start_anew)
            assert self._server
            return self._server[1]

    def _stop_server(self) -> None:
        with self._server_lock:
            if self._server:
                process, control = self._server
                self._server = None
                control.close()
                if not _ends_within(process, _GRACE_SECONDS):  # It ends its workers first.
                    process.kill()
                    process.wait()

    def _fork_worker(self) -> Connection:
        """A worker says when it is ready, so that a failure to start is never taken for a call's own fault."""
        ours, theirs = socket.socketpair()
        connection = Connection(ours.detach())
        try:
            with theirs:
                socket.send_fds(self._running_server(), [b"f"], [theirs.fileno()])
            if not connection.poll(SILENCE_SECONDS):
                raise TimeoutError
            connection.recv()
        except (EOFError, OSError) as error:
            connection.close()
            self._stop_server()
            raise TransientError(f"The process that runs {self._target} did not start") from error
        return connection


def start_servers_with(start: StartServer) -> None:
    """Start the server of every sandbox that this process has made, none of which may have one yet."""
    for sandbox in _sandboxes:
        sandbox.start_server_with(start)
