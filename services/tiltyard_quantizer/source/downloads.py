"""Downloads a source's weight files in the background, so that each is quantized while the next one arrives."""

import asyncio
from pathlib import Path

from tiltyard_process.progress import LogCallback
from tiltyard_process.tasks import cancel_and_wait
from tiltyard_quantizer.source.repository import SourceFile

MAX_CONCURRENT_DOWNLOADS = 2
PROGRESS_SECONDS = 30.0


class Downloader:
    """Fetches files in their order. Closing it cancels the downloads that are unfinished."""

    def __init__(self, files: list[SourceFile], log: LogCallback) -> None:
        self._files = {file.name: file for file in files}
        self._log = log
        self._tasks: dict[str, asyncio.Task[Path]] = {}
        self._total_bytes = 0
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_DOWNLOADS)

    async def start(self) -> None:
        if self._tasks:
            return
        self._total_bytes = self._missing_bytes()
        if self._total_bytes:
            await self._log(f"Downloading {self._total_bytes / 1e6:,.0f} MB.")
        self._tasks = {name: asyncio.create_task(self._fetch(file)) for name, file in self._files.items()}

    async def wait_for(self, name: str) -> Path:
        """Wait for one file, and log the progress of all the downloads meanwhile."""
        await self.start()
        task = self._tasks[name]
        while True:
            done, _ = await asyncio.wait([task], timeout=PROGRESS_SECONDS)
            if done:
                return task.result()
            downloaded = self._total_bytes - self._missing_bytes()
            await self._log(f"Downloaded {downloaded / 1e6:,.0f} of {self._total_bytes / 1e6:,.0f} MB.")

    async def aclose(self) -> None:
        await cancel_and_wait(*self._tasks.values())

    def _missing_bytes(self) -> int:
        return sum(file.missing_bytes() for file in self._files.values())

    async def _fetch(self, file: SourceFile) -> Path:
        async with self._slots:
            return await file.fetch()
