"""Starts Python children by forking a server that has done their imports, which for torch take many seconds.

Forking is only a shortcut. Where it is unsafe or fails, `start_child` starts the same command in the usual way.
"""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil
import structlog

from tiltyard_process.environment import child_environment, python_module

log = structlog.get_logger()

FORK_SECONDS = 180.0
"""How long the server may take over its imports. After that it counts as hung."""
UNKNOWN_STATUS = 255
"""The status of a child that outlived the server, which alone could have read the true one."""
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
_ROOM_FOR_COMMANDS = " " * 2048


class ForkedProcess:
    """What `Child` uses of an `asyncio.subprocess.Process`."""

    def __init__(self, pid: int, stdin: BinaryIO, stdout: asyncio.StreamReader, channel: socket.socket) -> None:
        self.pid = pid
        self.stdin = stdin
        self.stdout = stdout
        self._status = asyncio.create_task(self._read_status(channel))

    @property
    def returncode(self) -> int | None:
        return self._status.result() if self._status.done() else None

    async def wait(self) -> int:
        return await asyncio.shield(self._status)

    def terminate(self) -> None:
        if self.returncode is None:
            os.kill(self.pid, signal.SIGTERM)

    async def _read_status(self, channel: socket.socket) -> int:
        with channel, suppress(EOFError, ConnectionError):
            return await _receive_number(channel)
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                await asyncio.sleep(0.2)
        return UNKNOWN_STATUS


async def _receive_number(channel: socket.socket) -> int:
    """Reads a byte at a time, so that the next line stays in the socket."""
    line = b""
    while not line.endswith(b"\n"):
        byte = await asyncio.get_running_loop().sock_recv(channel, 1)
        if not byte:
            raise EOFError
        line += byte
    return int(line)


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb", buffering=0), os.fdopen(writing, "wb", buffering=0)


class ForkServer:
    """The server's process starts with the first fork, and again after it has died."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    async def fork(
        self, preload: str, command: Sequence[str], environment: Mapping[str, str], pass_fds: Sequence[int]
    ) -> ForkedProcess | None:
        """Runs a `python_module` command, once the server has imported the module `preload`. None if that fails."""
        request = pickle.dumps((list(command), dict(environment), Path.cwd(), [0, 1, 2, *pass_fds]))
        control = self._control_socket()
        loop = asyncio.get_running_loop()
        with ExitStack() as unless_started:
            channel, their_channel = map(unless_started.enter_context, socket.socketpair())
            their_stdin, stdin = map(unless_started.enter_context, _pipe())
            stdout, their_stdout = map(unless_started.enter_context, _pipe())
            channel.setblocking(False)
            try:
                with their_channel, their_stdin, their_stdout:
                    descriptors = [end.fileno() for end in (their_channel, their_stdin, their_stdout, their_stdout)]
                    descriptors += pass_fds
                    socket.send_fds(control, [preload.encode()], descriptors)
                async with asyncio.timeout(FORK_SECONDS):
                    await loop.sock_sendall(channel, request)
                    pid = await _receive_number(channel)
            except (EOFError, OSError) as error:
                log.warning("The fork server failed, so a child starts the slow way", error=repr(error))
                if self._running and self._running[1] is control:
                    self.close()
                return None
            output = asyncio.StreamReader()
            await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(output), stdout)
            unless_started.pop_all()
        return ForkedProcess(pid, stdin, output, channel)

    def close(self) -> None:
        """Its children run on: their lifelines lead to this process, and not to the server."""
        if self._running:
            process, control = self._running
            self._running = None
            with process, control:
                process.kill()

    def _control_socket(self) -> socket.socket:
        if self._running and self._running[0].poll() is not None:
            self.close()
        if self._running is None:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            ours.setblocking(False)
            with theirs:
                process = subprocess.Popen(
                    python_module("tiltyard_process.fork_server", str(theirs.fileno()), _ROOM_FOR_COMMANDS),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=child_environment(),
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            self._running = process, ours
        return self._running[1]


_in_use: list[ForkServer] = []
"""The process's one server, once for each open `forking_children` block."""


def current_fork_server() -> ForkServer | None:
    return _in_use[0] if _in_use else None


def can_fork() -> bool:
    """macOS's system libraries do not survive a fork. Nor does a GPU's driver, which an import may have opened."""
    return sys.platform == "linux" and not any(Path(device).exists() for device in _GPU_DRIVERS)


@contextmanager
def forking_children() -> Iterator[None]:
    """Within the block, children with a `preload` are forked. The server keeps its memory until the last block ends."""
    if not can_fork():
        yield
        return
    server = current_fork_server() or ForkServer()
    _in_use.append(server)
    try:
        yield
    finally:
        _in_use.pop()
        if not _in_use:
            server.close()
