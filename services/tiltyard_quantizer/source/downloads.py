"""Downloads a source's large files in the background, so that each is quantized while the next one arrives."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from tiltyard_hub import Snapshot
from tiltyard_tasks import cancel_and_wait

Say = Callable[[str], Awaitable[None]]

AT_ONCE = 2
REPORT_EVERY = 30.0


class Arrivals:
    def __init__(self, files: list[tuple[Snapshot, str]], say: Say) -> None:
        self._files = {name: snapshot for snapshot, name in files}
        self._say = say
        self._tasks: dict[str, asyncio.Task[Path]] = {}
        self._total = 0
        self._slots = asyncio.Semaphore(AT_ONCE)

    async def start(self) -> None:
        if not self._tasks:
            self._total = self._missing()
            if self._total:
                await self._say(f"Downloading {self._total / 1e6:,.0f} MB.")
            self._tasks = {name: asyncio.create_task(self._fetch(name)) for name in self._files}

    async def path_of(self, name: str) -> Path:
        """Waits for the file, and says now and then how far the downloads are."""
        await self.start()
        while not (await asyncio.wait([self._tasks[name]], timeout=REPORT_EVERY))[0]:
            await self._say(f"Downloaded {(self._total - self._missing()) / 1e6:,.0f} of {self._total / 1e6:,.0f} MB.")
        return self._tasks[name].result()

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        await cancel_and_wait(*self._tasks.values())

    def _missing(self) -> int:
        return sum(snapshot.missing_bytes(name) for name, snapshot in self._files.items())

    async def _fetch(self, name: str) -> Path:
        async with self._slots:
            return await self._files[name].fetch(name)
