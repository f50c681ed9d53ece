"""An object that lives in a child process. Torch work there cannot block the event loop, and can be killed."""

import asyncio
import pickle
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from tiltyard.errors import TransientError
from tiltyard_process.child import Child, python_module, start_child


class Remote:
    def __init__(self, child: Child, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._child = child
        self._reader = reader
        self._writer = writer
        self._one_at_a_time = asyncio.Lock()

    async def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the object. After a cancelled call the remote is fit only to be closed."""
        async with self._one_at_a_time:
            try:
                self._writer.write(pickle.dumps((method, arguments)))
                size = int.from_bytes(await self._reader.readexactly(8))
                result, error = pickle.loads(await self._reader.readexactly(size))
            except (asyncio.IncompleteReadError, ConnectionError) as lost:
                ending = await self._child.wait()
                last_words = f": {self._child.lines[-1]}" if self._child.lines else ""
                raise TransientError(f"The worker process {ending}{last_words}") from lost
        if error:
            raise error
        return result


@asynccontextmanager
async def start_remote(target: str, *arguments: Any) -> AsyncIterator[Remote]:
    """Build `module:Class` with `arguments` in a new process. The parent need not import it."""
    ours, theirs = socket.socketpair()
    command = python_module("tiltyard_process.rpc_server", target, str(theirs.fileno()))
    with ours, theirs:
        async with start_child(command, pass_fds=[theirs.fileno()]) as child:
            theirs.close()
            reader, writer = await asyncio.open_connection(sock=ours)
            try:
                remote = Remote(child, reader, writer)
                await remote.call("__init__", *arguments)
                yield remote
            finally:
                writer.transport.abort()


class LazyRemote:
    """A remote that starts when it is first needed, and can be closed early to give its memory back."""

    def __init__(self, target: str, *arguments: Any) -> None:
        self._recipe = (target, *arguments)
        self._stack = AsyncExitStack()
        self._remote: Remote | None = None

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> Remote:
        self._remote = self._remote or await self._stack.enter_async_context(start_remote(*self._recipe))
        return self._remote

    async def call(self, method: str, *arguments: Any) -> Any:
        return await (await self.start()).call(method, *arguments)

    async def close(self) -> None:
        self._remote = None
        await self._stack.aclose()
