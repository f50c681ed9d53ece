"""Starts Python children by forking a server that has done their imports, which for torch take many seconds.

multiprocessing's own fork server would not do. It inherits our secrets and our terminal's Ctrl-C, imports from the
working folder, learns no new module once it runs, and has every child import our `__main__` again.
"""

import asyncio
import atexit
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from anyio import wait_readable

from tiltyard.errors import TransientError
from tiltyard_process.environment import child_environment, python_module

FORK_SECONDS = 180.0
"""How long the server may take over its imports. After that it counts as hung."""
UNKNOWN_STATUS = 255
"""The status of a child that outlived the server, which alone could have read the true one."""
REQUEST_BYTES = 256
"""Requests have one size, so that several processes can write to the server's socket."""
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


class ForkServer:
    """The server's process starts with the first request, and again after it has died. Many threads may use it."""

    def __init__(self) -> None:
        self.forks_children = False
        """Sandboxes are always forked, and other children only within `forking_children`."""
        self.control: socket.socket | None = None
        """A forked child is handed its parent's, so that its sandboxes come from the server that has their imports."""
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def fork(
        self, preload: str, command: Sequence[str], environment: Mapping[str, str], descriptors: Mapping[int, int]
    ) -> Connection:
        """Runs a `python_module` command. `descriptors` gives, for each number in the child, one of ours.

        It does not wait. The connection delivers the child's id, and later its exit status.
        """
        ours, theirs = Pipe()
        with theirs:
            self._request(preload, [theirs.fileno(), *descriptors.values()])
        with suppress(ConnectionError):  # The server has died, which the caller learns from the connection.
            ours.send((list(command), dict(environment), Path.cwd(), list(descriptors)))
        return ours

    async def start(
        self, preload: str, command: Sequence[str], environment: Mapping[str, str], descriptors: Mapping[int, int]
    ) -> tuple[int, asyncio.Task[int]]:
        """Like `fork`, but it waits until the child runs. It gives the child's id, and a task for its exit status."""
        with ExitStack() as unless_started:
            channel = unless_started.enter_context(self.fork(preload, command, environment, descriptors))
            try:
                async with asyncio.timeout(FORK_SECONDS):
                    pid = await _receive_number(channel)
            except TimeoutError:
                self.close()
                raise TransientError(f"The fork server took over {FORK_SECONDS:g} s to import {preload}") from None
            except (EOFError, ConnectionError) as error:
                raise TransientError(f"The fork server died while it imported {preload}") from error
            unless_started.pop_all()
        return pid, asyncio.create_task(_exit_status(channel))

    def close(self) -> None:
        """Its children run on: their lifelines lead to this process, and not to the server."""
        with self._lock:
            if self.control:
                self.control.close()
            if self._process:
                with self._process:
                    self._process.kill()
            self.control = self._process = None

    def _request(self, module: str, descriptors: Sequence[int]) -> None:
        def send(control: socket.socket) -> None:
            socket.send_fds(control, [module.encode().ljust(REQUEST_BYTES)], [control.fileno(), *descriptors])

        with self._lock:
            if self.control:
                with suppress(ConnectionError):
                    send(self.control)
                    return
            self.close()
            send(self._start())

    def _start(self) -> socket.socket:
        self.control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                python_module("tiltyard_process.fork_server", str(theirs.fileno())),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=child_environment(),
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return self.control


async def _exit_status(channel: Connection) -> int:
    """The child holds the other end too, so even without the server, the channel ends only when the child does."""
    with channel, suppress(EOFError, ConnectionError):
        return await _receive_number(channel)
    return UNKNOWN_STATUS


async def _receive_number(channel: Connection) -> int:
    await wait_readable(channel)
    return int(channel.recv())


fork_server = ForkServer()
atexit.register(fork_server.close)


def can_fork() -> bool:
    """macOS's system libraries do not survive a fork. Nor does a GPU's driver, which an import may have opened."""
    return sys.platform == "linux" and not any(Path(device).exists() for device in _GPU_DRIVERS)


@contextmanager
def forking_children() -> Iterator[None]:
    """Within the block, children with a `preload` are forked if that is safe. The server keeps their imports."""
    before, fork_server.forks_children = fork_server.forks_children, can_fork()
    try:
        yield
    finally:
        fork_server.forks_children = before
