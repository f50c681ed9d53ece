"""Artifacts in a folder."""

import asyncio
import os
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tiltyard.errors import TransientError

ABANDONED_AFTER = 25
"""Seconds without a write: a little less than it takes, by default, for a dead worker's job to be handed on."""


class FolderBackend:
    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = root

    async def put_file(self, name: str, source: Path) -> None:
        await asyncio.to_thread(self._put, name, lambda draft: shutil.copyfile(source, draft))

    async def put_bytes(self, name: str, content: bytes) -> None:
        await asyncio.to_thread(self._put, name, lambda draft: draft.write_bytes(content))

    async def get_bytes(self, name: str) -> bytes | None:
        try:
            return (self._root / name).read_bytes()
        except FileNotFoundError:
            return None

    async def get_file(self, name: str, spare: Path) -> Path:
        return self._root / name

    async def delete(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    async def delete_all(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            await asyncio.to_thread(shutil.rmtree, self._root / folder)

    def _put(self, name: str, write: Callable[[Path], object]) -> None:
        target = self._root / name
        draft = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            for old in target.parent.glob(".*.part"):  # An uploader that was killed leaves its draft.
                with suppress(FileNotFoundError):
                    if time.time() - old.stat().st_mtime > ABANDONED_AFTER:
                        old.unlink()
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                write(draft)
                with draft.open("rb") as stream:
                    os.fsync(stream.fileno())  # After a power cut, a manifest must not describe empty files.
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise TransientError(f"Cannot write {name} to {self._root}: {error.strerror}") from error
