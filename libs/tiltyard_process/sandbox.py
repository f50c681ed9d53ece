"""Runs a function on untrusted input, such as a chat template, under limits of processor time and memory.

The fork server imports the function once, so a worker that was killed is replaced in milliseconds. There are two
workers. Every call starts on the quick one, with a tenth of its time, and only a call that needs more starts again on
the slow one. So a call that never ends delays the others by that tenth, and however many there are, they take the
memory of two.

Time is the processor's and not the clock's, so a busy machine fails no call.
"""

import gc
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Generic, TypeVar, TypeVarTuple

from tiltyard.errors import TiltyardError, TransientError
from tiltyard_process.environment import child_environment
from tiltyard_process.failures import one_line
from tiltyard_process.fork_client import fork_server
from tiltyard_process.lifeline import end_with_lifeline
from tiltyard_process.limits import cpu_limit, memory_limit
from tiltyard_process.rpc_client import exchange, remote_command

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

QUICK_SHARE = 0.1
SLOW_QUEUE_SECONDS = 2.0
"""How long a slow call waits for the slow calls before it. Without an end, they would use up the caller's threads."""
SILENCE_SECONDS = 120.0
"""How long by the clock, beyond its processor time, a worker may be silent. Only a stopped process is."""


class LimitExceeded(TiltyardError):
    """The message completes a sentence about the call, as in "took more than 0.5 s"."""


class _OutOfTime(LimitExceeded):
    """The worker has died, as it does when its time is up."""


class _LimitedFunction:
    """The object in a worker."""

    def __init__(self, function: Callable[..., object], memory: int) -> None:
        end_with_lifeline()  # A regular expression would never let the usual thread see that the parent has gone.
        self._function = function
        self._memory = memory
        self._for_life = ExitStack()
        self._for_life.enter_context(memory_limit(memory))

    def call(self, seconds: float, *args: object) -> object:
        gc.collect()  # One call's garbage must not count against the next. The imports are frozen.
        try:
            with cpu_limit(seconds):
                return self._function(*args)
        except MemoryError:
            raise LimitExceeded(f"needed more than {self._memory // 2**20} MiB of memory") from None
        except TiltyardError:
            raise
        except Exception as error:  # It is the input's fault, so it is neither logged nor transient.
            raise TiltyardError(one_line(error)) from None


class _Worker(Generic[Result]):
    """The parent's side of one worker, which is forked when it is first needed and after each death."""

    def __init__(self, function: Callable[..., Result], memory: int) -> None:
        self.lock = threading.Lock()
        self._function = function
        self._memory = memory
        self._connection: Connection | None = None
        self._open = ExitStack()

    def call(self, seconds: float, args: tuple[object, ...]) -> Result:
        if self._connection is None or self._connection.poll():  # An idle worker says nothing, so it has been killed.
            self.close()
            self._connection = self._fork()
        try:
            result: Result = exchange(self._connection, "call", (seconds, *args), {}, seconds + SILENCE_SECONDS)
        except (EOFError, OSError) as lost:
            self.close()
            raise _OutOfTime(f"took more than {seconds:.2g} s") from lost
        return result

    def close(self) -> None:
        self._connection = None
        self._open.close()

    def _fork(self) -> Connection:
        """It waits until the worker is ready, so that a failure to start is never taken for a call's own fault."""
        ours, theirs = map(self._open.enter_context, Pipe())
        lifeline, _ = map(self._open.enter_context, Pipe(duplex=False))
        command = remote_command(_LimitedFunction, 3)
        descriptors = {0: lifeline.fileno(), 1: 1, 2: 2, 3: theirs.fileno()}
        with theirs, lifeline:
            fork_server.fork(self._function.__module__, command, child_environment(), descriptors).close()
        try:
            exchange(ours, "__init__", (self._function, self._memory), {}, SILENCE_SECONDS)
        except (EOFError, OSError) as error:
            if isinstance(error, TimeoutError):
                fork_server.close()  # It hangs, and the next call must not wait for it.
            raise TransientError(f"The process that runs {self._function.__name__} did not start") from error
        return ours


class Sandbox(Generic[*Arguments, Result]):
    """Calls block, and may come from many threads. The workers end with `close`, or with this process."""

    def __init__(self, function: Callable[[*Arguments], Result], *, memory: int) -> None:
        """`function` must be at the top level of a module. `memory` is the bytes that a worker may allocate."""
        self._quick = _Worker(function, memory)
        self._slow = _Worker(function, memory)

    def call(self, seconds: float, /, *args: *Arguments) -> Result:
        """Call the function with `seconds` of processor time. It may be run twice, so it should have no effects."""
        with suppress(_OutOfTime), self._quick.lock:
            return self._quick.call(seconds * QUICK_SHARE, args)
        if not self._slow.lock.acquire(timeout=SLOW_QUEUE_SECONDS):
            raise LimitExceeded(f"took more than {seconds * QUICK_SHARE:.2g} s, while other slow calls were waiting")
        try:
            return self._slow.call(seconds, args)
        finally:
            self._slow.lock.release()

    def close(self) -> None:
        self._quick.close()
        self._slow.close()
