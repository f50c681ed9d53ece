"""An object that lives in a child process. Torch work there cannot block the event loop, and can be killed.

Calls name the class and its methods, so mypy checks their arguments and results:

    async with RemoteObject(RewardModel, folder, "cpu") as model:
        scores = await model.call(RewardModel.score, conversation, replies)
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from multiprocessing.connection import Connection, Pipe
from types import SimpleNamespace
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from anyio import to_thread

from tiltyard.errors import TransientError
from tiltyard_process.child import Child, start_child
from tiltyard_process.environment import python_module

Instance = TypeVar("Instance")
Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")

LOW_PRIORITY = 15


class UnimportedClass:
    """Stands for a class that the parent must not import, such as one that needs torch. It holds only names.

    if TYPE_CHECKING:
        from tiltyard_modeling.reward_model import RewardModel
    else:
        RewardModel = UnimportedClass("tiltyard_modeling.reward_model", "RewardModel")
    """

    def __init__(self, module: str, name: str, *, low_priority: bool = False) -> None:
        """A child of `low_priority` takes only the processor time that live chats leave."""
        self.low_priority = low_priority
        self.__module__ = module
        self.__name__ = name

    def __getattr__(self, method: str) -> SimpleNamespace:
        return SimpleNamespace(__name__=method)


def remote_command(build: Callable[..., object], descriptor: int) -> list[str]:
    """The command for a child that builds the object at the call of `__init__`, and answers on this descriptor."""
    niceness = LOW_PRIORITY if getattr(build, "low_priority", False) else 0
    target = f"{build.__module__}:{build.__name__}"
    return python_module("tiltyard_process.rpc_server", target, str(descriptor), str(niceness))


def exchange(
    connection: Connection, method: str, args: tuple[Any, ...], kwargs: dict[str, Any], timeout: float | None = None
) -> Any:
    """Makes one call, and blocks. It raises EOFError or OSError only if the child has died or stays silent."""
    connection.send((method, args, kwargs))
    if not connection.poll(timeout):
        raise TimeoutError
    result, error = connection.recv()
    if error:
        raise error
    return result


class RemoteObject(Generic[Instance]):
    """Its process starts when it is first needed, and can be closed early to give its memory back.

    It takes one call at a time. A call that fails or is cancelled ends the process, and the next starts another.
    """

    def __init__(
        self, build: Callable[Parameters, Instance], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> None:
        self._build = build
        self._arguments = args, kwargs
        self._stack = AsyncExitStack()
        self._running: tuple[Child, Connection] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> None:
        async with self._one_at_a_time:
            await self._start()

    async def call(
        self,
        method: Callable[Concatenate[Instance, Parameters], Result],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        async with self._one_at_a_time:
            await self._start()
            result: Result = await self._exchange(method.__name__, args, kwargs)
        return result

    async def close(self) -> None:
        self._running = None
        await self._stack.aclose()

    async def _start(self) -> None:
        if self._running:
            return
        ours, theirs = Pipe()
        self._stack.enter_context(ours)
        preload = self._build.__module__ if isinstance(self._build, UnimportedClass) else None
        with theirs:
            child = start_child(
                remote_command(self._build, theirs.fileno()), pass_fds=[theirs.fileno()], preload=preload
            )
            self._running = await self._stack.enter_async_context(child), ours
        await self._exchange("__init__", *self._arguments)

    async def _exchange(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        assert self._running
        child, connection = self._running
        async with AsyncExitStack() as on_failure:
            # The process may be dead, or may yet send an answer that the next caller would take for its own.
            on_failure.push_async_callback(self.close)
            try:
                result = await to_thread.run_sync(exchange, connection, method, args, kwargs, abandon_on_cancel=True)
            except (EOFError, OSError) as lost:
                ending = await child.wait()
                last_line = f": {child.lines[-1]}" if child.lines else ""
                raise TransientError(f"The worker process {ending}{last_line}") from lost
            on_failure.pop_all()
        return result


_shared: dict[str, RemoteObject[Any]] = {}
_users: Counter[str] = Counter()


@asynccontextmanager
async def share_remote(
    build: Callable[Parameters, Instance], /, *args: Parameters.args, **kwargs: Parameters.kwargs
) -> AsyncIterator[RemoteObject[Instance]]:
    """Blocks that pass the same arguments get the same object. Its process is gone when the last of them ends."""
    key = repr((build.__module__, build.__name__, args, kwargs))
    remote = _shared.setdefault(key, RemoteObject(build, *args, **kwargs))
    _users[key] += 1
    try:
        await remote.start()
        yield remote
    finally:
        _users[key] -= 1
        if not _users[key]:
            del _users[key], _shared[key]
            await remote.close()
