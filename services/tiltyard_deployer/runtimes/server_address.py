"""Where a completions server listens.

vLLM's key guards only some of its routes, and any user of a machine can reach a port on its loopback. So the server
gets a Unix socket in a private folder. A pod has a loopback of its own, and keeps to a port.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tiltyard_process.settings import Settings
from tiltyard_service.http_server import listen

SOCKET_ORIGIN = "http://completions-server"
"""Stands for the socket in a URL. It is never looked up."""


@dataclass(frozen=True)
class ServerAddress:
    port: int
    socket: Path | None = None
    """If it is set, nothing listens on the port."""

    @property
    def url(self) -> str:
        return f"{SOCKET_ORIGIN}/v1" if self.socket else f"http://127.0.0.1:{self.port}/v1"

    @property
    def vllm_option(self) -> str:
        return f"--uds={self.socket}" if self.socket else f"--port={self.port}"


@contextmanager
def reserve_server_address(settings: Settings) -> Iterator[ServerAddress]:
    """A command that has only `{port}` gets a free port."""
    with listen("127.0.0.1", 0) as probe:
        _, port = probe.getsockname()
    if "{listen}" not in settings.server_command:
        yield ServerAddress(port)
        return
    # Only its owner may enter such a folder. One in the home could be too deep for a socket's 104 bytes of path.
    with TemporaryDirectory(prefix="tiltyard-") as folder:
        yield ServerAddress(port, Path(folder, "server"))
