"""An object that lives in a child process. Torch work there cannot block the event loop, and can be killed.

Calls name the class and its methods, so mypy checks their arguments and results:

    async with start_remote(RewardModel, folder, "cpu") as model:
        scores = await model.call(RewardModel.score, conversation, replies)
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from multiprocessing.connection import Connection, Pipe
from types import SimpleNamespace
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from anyio import to_thread

from tiltyard.errors import TransientError
from tiltyard_process.child import Child, start_child
from tiltyard_process.environment import python_module

Instance = TypeVar("Instance")
Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")


class UnimportedClass:
    """Stands for a class that the parent must not import, such as one that needs torch. It holds only names.

    if TYPE_CHECKING:
        from tiltyard_modeling.reward_model import RewardModel
    else:
        RewardModel = UnimportedClass("tiltyard_modeling.reward_model", "RewardModel")
    """

    def __init__(self, module: str, name: str) -> None:
        self.__module__ = module
        self.__name__ = name

    def __getattr__(self, method: str) -> SimpleNamespace:
        return SimpleNamespace(__name__=method)


def remote_command(build: Callable[..., object], descriptor: int) -> list[str]:
    """The command for a child that builds the object at the call of `__init__`, and answers on this descriptor."""
    return python_module("tiltyard_process.rpc_server", f"{build.__module__}:{build.__name__}", str(descriptor))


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
    def __init__(self, child: Child, connection: Connection) -> None:
        self._child = child
        self._connection = connection

    async def call(
        self,
        method: Callable[Concatenate[Instance, Parameters], Result],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """It takes one call at a time. After a cancelled call, the object is fit only to be closed."""
        result: Result = await self._exchange(method.__name__, args, kwargs)
        return result

    async def _exchange(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return await to_thread.run_sync(exchange, self._connection, method, args, kwargs, abandon_on_cancel=True)
        except (EOFError, OSError) as lost:
            ending = await self._child.wait()
            last_line = f": {self._child.lines[-1]}" if self._child.lines else ""
            raise TransientError(f"The worker process {ending}{last_line}") from lost


@asynccontextmanager
async def start_remote(
    build: Callable[Parameters, Instance], /, *args: Parameters.args, **kwargs: Parameters.kwargs
) -> AsyncIterator[RemoteObject[Instance]]:
    """Build an object in a new process, which is gone when the block ends."""
    ours, theirs = Pipe()
    command = remote_command(build, theirs.fileno())
    preload = build.__module__ if isinstance(build, UnimportedClass) else None
    with ours, theirs:
        async with start_child(command, pass_fds=[theirs.fileno()], preload=preload) as child:
            theirs.close()
            remote = RemoteObject[Instance](child, ours)
            await remote._exchange("__init__", args, kwargs)
            yield remote


class LazyRemoteObject(Generic[Instance]):
    """A remote object that starts when it is first needed, and can be closed early to give its memory back.

    It takes one call at a time. A call that fails or is cancelled ends the process, and the next starts another.
    """

    def __init__(
        self, build: Callable[Parameters, Instance], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> None:
        self._start = partial(start_remote, build, *args, **kwargs)
        self._stack = AsyncExitStack()
        self._remote: RemoteObject[Instance] | None = None
        self._one_at_a_time = asyncio.Lock()

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> None:
        async with self._one_at_a_time:
            await self._started()

    async def call(
        self,
        method: Callable[Concatenate[Instance, Parameters], Result],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        async with self._one_at_a_time:
            remote = await self._started()
            try:
                return await remote.call(method, *args, **kwargs)
            except BaseException:
                # The process may be dead, or may yet send an answer that the next caller would take for its own.
                await self.close()
                raise

    async def close(self) -> None:
        self._remote = None
        await self._stack.aclose()

    async def _started(self) -> RemoteObject[Instance]:
        if self._remote is None:
            self._remote = await self._stack.enter_async_context(self._start())
        return self._remote


_shared: dict[str, LazyRemoteObject[Any]] = {}
_users: Counter[str] = Counter()


@asynccontextmanager
async def share_remote(
    build: Callable[Parameters, Instance], /, *args: Parameters.args, **kwargs: Parameters.kwargs
) -> AsyncIterator[LazyRemoteObject[Instance]]:
    """Blocks that pass the same arguments get the same object. Its process is gone when the last of them ends."""
    key = repr((build.__module__, build.__name__, args, kwargs))
    remote = _shared.setdefault(key, LazyRemoteObject(build, *args, **kwargs))
    _users[key] += 1
    try:
        await remote.start()
        yield remote
    finally:
        _users[key] -= 1
        if not _users[key]:
            del _users[key], _shared[key]
            await remote.close()
