"""The embedded bus: a real nats-server child on loopback, behind a token."""

import asyncio
import errno
import json
import math
import os
import re
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NoReturn

import nats
import structlog

from tiltyard.errors import TransientError
from tiltyard_bus.connection import nats_errors
from tiltyard_process.child import Child, start_child, with_lifeline
from tiltyard_process.tasks import until_first_ends

log = structlog.get_logger()

_ANY_FREE_PORT = -1
"""This is how nats-server spells it."""
_NO_STORAGE_LIMIT = 2**50
"""By default the limit is a share of the disk that is free at the start, so a start on a full disk stores nothing."""
_PROBES_BEFORE_RESTART = 2
"""One probe may have timed out only because this process was itself paused."""
_LAST_PROBE_SECONDS = 3.0
_ROOM_TO_START = 2**20


class NatsServer:
    def __init__(self, program: Path, folder: Path, token: str) -> None:
        self._program = program
        self._folder = folder
        self._token = token
        self._port = _ANY_FREE_PORT  # A restart keeps the port that the first start took.
        self._child: Child | None = None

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
            self._child = child
            yield child

    async def kill_if_hung(self) -> None:
        """Call it before stopping the services. On a hung server, each would wait out its timeouts in turn."""
        child = self._child
        if child and child.status is None and not await self._answers(_LAST_PROBE_SECONDS):
            log.warning("JetStream is not answering; killing nats-server")
            await child.stop(grace=0)

    async def supervise(self, started: asyncio.Event, liveness_timeout: float) -> NoReturn:
        """Run the server, and restart it when it dies or hangs. It raises if a start fails, unless the disk is full."""
        while True:
            try:
                async with self.running() as child:
                    started.set()
                    await until_first_ends(child.wait(), self._wait_for_hang(liveness_timeout))
                    if child.status is None:
                        log.error("JetStream has stopped answering; restarting nats-server")
                        await child.stop(grace=0)  # A hung server does not heed SIGTERM either.
                    else:
                        log.warning("nats-server ended; starting it again", how=await child.wait())
            except (OSError, TransientError):
                if not started.is_set() or await asyncio.to_thread(self._has_room):
                    raise
            await self._wait_for_room()

    async def _wait_for_hang(self, liveness_timeout: float) -> None:
        """A write that fails, as on a full disk, can leave JetStream hung or disabled while its process lives."""
        unanswered = 0
        while unanswered < _PROBES_BEFORE_RESTART:
            await asyncio.sleep(liveness_timeout / 4)
            unanswered = 0 if await self._answers(liveness_timeout) else unanswered + 1

    async def _answers(self, timeout: float) -> bool:
        """The liveness probe. Listing the streams takes the lock of each, so one that is stuck fails it."""

        async def ignore(_: Exception) -> None:
            """By default, nats-py prints a traceback."""

        connecting = nats.connect(self.url, allow_reconnect=False, connect_timeout=math.ceil(timeout), error_cb=ignore)
        try:
            async with asyncio.timeout(timeout):
                with nats_errors():
                    async with await connecting as client:
                        await client.jetstream(timeout=timeout).streams_info()
        except (TransientError, TimeoutError):
            return False
        return True

    async def _wait_for_room(self) -> None:
        """On a full disk the server would hang again, or fail to open its streams."""
        await asyncio.sleep(1)
        if await asyncio.to_thread(self._has_room):
            return
        log.error("The disk is full. NATS starts again when there is room", folder=str(self._folder))
        while not await asyncio.to_thread(self._has_room):
            await asyncio.sleep(1)

    def _has_room(self) -> bool:
        """It tries a write, since the count of free blocks knows nothing of quotas."""
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                file.write(os.urandom(_ROOM_TO_START))
        except OSError as error:
            return error.errno not in (errno.ENOSPC, errno.EDQUOT)
        return True

    def _config(self) -> str:
        # By default, acknowledged writes reach the disk only every two minutes.
        jetstream = {"store_dir": str(self._folder), "max_file_store": _NO_STORAGE_LIMIT, "sync_interval": "always"}
        config = {
            "host": "127.0.0.1",
            "port": self._port,
            "authorization": {"token": self._token},
            "jetstream": jetstream,
        }
        return json.dumps(config, indent=2, ensure_ascii=False)
