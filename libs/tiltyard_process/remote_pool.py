"""Lets jobs that run side by side share one child process, so that a model is loaded once for all of them."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from tiltyard_process.rpc_client import LazyRemoteObject

Instance = TypeVar("Instance")
Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")


class SharedRemoteObject(Generic[Instance]):
    """Takes one call at a time. A call that fails or is cancelled ends the process, and the next starts another."""

    def __init__(self, remote: LazyRemoteObject[Instance]) -> None:
        self._remote = remote
        self._one_at_a_time = asyncio.Lock()

    async def start(self) -> None:
        async with self._one_at_a_time:
            await self._remote.start()

    async def call(
        self,
        method: Callable[Concatenate[Instance, Parameters], Result],
        /,
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        async with self._one_at_a_time:
            try:
                return await self._remote.call(method, *args, **kwargs)
            except BaseException:
                # The process may be dead, or may yet send an answer that the next caller would take for its own.
                await self._remote.close()
                raise

    async def close(self) -> None:
        await self._remote.close()


class RemotePool:
    def __init__(self) -> None:
        self._objects: dict[str, SharedRemoteObject[Any]] = {}
        self._users: Counter[str] = Counter()

    @asynccontextmanager
    async def share(
        self, build: Callable[Parameters, Instance], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> AsyncIterator[SharedRemoteObject[Instance]]:
        """Blocks that pass the same arguments get the same object. Its process is gone when the last of them ends."""
        key = repr((build.__module__, build.__name__, args, kwargs))
        if key not in self._objects:
            self._objects[key] = SharedRemoteObject(LazyRemoteObject(build, *args, **kwargs))
        shared = self._objects[key]
        self._users[key] += 1
        try:
            await shared.start()
            yield shared
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                del self._objects[key]
                await shared.close()
