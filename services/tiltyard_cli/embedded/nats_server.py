"""The embedded bus: a real nats-server child on loopback, behind a token."""

import asyncio
import json
import re
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import structlog

from tiltyard.errors import TransientError
from tiltyard_process.child import Child, start_child, with_lifeline
from tiltyard_tasks import cancel_and_wait, until_first_ends

log = structlog.get_logger()

_ANY_FREE_PORT = -1
"""This is how nats-server spells it."""
_FIRST_VERSION_WITH_SYNC = [2, 10]


class NatsServer:
    def __init__(self, program: Path, folder: Path, token: str) -> None:
        self._program = program
        self._folder = folder
        self._token = token
        self._port = _ANY_FREE_PORT  # A restart keeps the port that the first start took.

    @property
    def url(self) -> str:
        return f"nats://{self._token}@127.0.0.1:{self._port}"

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Child]:
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        config = self._folder / "nats.conf"  # On the command line, other users could read the token.
        config.touch(mode=0o600)
        config.write_text(self._config())
        ready = asyncio.Event()

        def on_line(line: str) -> None:
            if listening := re.search(r"Listening for client connections on .*:(\d+)", line):
                self._port = int(listening[1])
            if "Server is ready" in line:
                ready.set()

        command = with_lifeline([str(self._program), "-c", str(config)])
        async with start_child(command, on_line=on_line, grace=12) as child:
            await until_first_ends(ready.wait(), child.wait())
            if not ready.is_set():
                raise TransientError(f"nats-server did not start: {' '.join(list(child.lines)[-2:])}")
            yield child

    @asynccontextmanager
    async def supervised(self) -> AsyncIterator[asyncio.Task[None]]:
        """Run the server, and yield the task that restarts it when it dies. The task ends only if a restart fails."""
        started = asyncio.Event()

        async def supervise() -> None:
            while True:
                async with self.running() as child:
                    started.set()
                    ending = await child.wait()
                    log.warning("nats-server ended; starting it again", how=ending)
                await asyncio.sleep(1)

        task = asyncio.create_task(supervise())
        try:
            await until_first_ends(asyncio.wait([task]), started.wait())
            if task.done():
                task.result()
            yield task
        finally:
            await cancel_and_wait(task)

    def _config(self) -> str:
        version = subprocess.run([self._program, "-v"], capture_output=True, text=True, check=False).stdout
        major_and_minor = [int(part) for part in re.findall(r"\d+", version)[:2]]
        jetstream = {"store_dir": str(self._folder)}
        if major_and_minor >= _FIRST_VERSION_WITH_SYNC:
            # By default, acknowledged writes reach the disk only every two minutes.
            jetstream["sync_interval"] = "always"
        config = {
            "host": "127.0.0.1",
            "port": self._port,
            "authorization": {"token": self._token},
            "jetstream": jetstream,
        }
        return json.dumps(config, indent=2, ensure_ascii=False)
