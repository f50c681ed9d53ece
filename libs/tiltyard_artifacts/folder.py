"""The artifact store's back end for a local folder."""

import asyncio
import os
import shutil
import time
import uuid
from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tiltyard.errors import TransientError

ABANDONED_AFTER_SECONDS = 25
"""A temporary file is abandoned after this long without a write.

It is a little less than it takes, by default, for a dead worker's job to be handed on.
"""


@contextmanager
def disk_errors(action: str) -> Iterator[None]:
    """A disk that is full or failing may be mended before the next attempt."""
    try:
        yield
    except OSError as error:
        raise TransientError(f"Cannot {action}: {error.strerror}") from error


class FolderBackend:
    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self.local_root: Path | None = root
        self._root = root

    async def put_file(self, name: str, source: Path) -> None:
        await asyncio.to_thread(self._write_atomically, name, lambda path: shutil.copyfile(source, path))

    async def put_bytes(self, name: str, content: bytes) -> None:
        await asyncio.to_thread(self._write_atomically, name, lambda path: path.write_bytes(content))

    async def put_stream(self, name: str, chunks: AsyncIterable[bytes], size: int) -> None:
        try:
            with self._temporary_file_for(name) as temporary:
                with temporary.open("wb") as stream:
                    async for chunk in chunks:
                        await asyncio.to_thread(stream.write, chunk)
                await asyncio.to_thread(_sync, temporary)
        finally:
            with suppress(OSError):  # It is empty only after a failure.
                (self._root / name).parent.rmdir()

    async def size_of(self, name: str) -> int | None:
        try:
            return (self._root / name).stat().st_size
        except FileNotFoundError:
            return None

    async def folders(self) -> list[str]:
        return [path.name for path in self._root.glob("*/")]

    async def get_range(self, name: str, start: int, length: int) -> bytes:
        with disk_errors(f"read {name} from {self._root}"), (self._root / name).open("rb") as stream:
            return await asyncio.to_thread(os.pread, stream.fileno(), length, start)

    async def get_bytes(self, name: str) -> bytes | None:
        try:
            return (self._root / name).read_bytes()
        except FileNotFoundError:
            return None

    async def get_file(self, name: str, download_path: Path) -> Path:
        return self._root / name

    async def download_url(self, name: str, seconds: int) -> str | None:
        return None

    async def delete(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    async def missing_permissions(self) -> list[str]:
        """A folder's one permission shows in the first write."""
        return []

    async def delete_all(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            await asyncio.to_thread(shutil.rmtree, self._root / folder)

    def _write_atomically(self, name: str, write: Callable[[Path], object]) -> None:
        with self._temporary_file_for(name) as temporary:
            write(temporary)
            _sync(temporary)

    @contextmanager
    def _temporary_file_for(self, name: str) -> Iterator[Path]:
        """Yield a path to write to. The file takes the object's name if the block succeeds, and is removed if not."""
        target = self._root / name
        temporary = target.with_name(f".{uuid.uuid4().hex}.part")
        with disk_errors(f"write {name} to {self._root}"):
            _remove_abandoned_files(target.parent)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield temporary
                temporary.replace(target)
            finally:
                temporary.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    """After a power cut, a manifest must not describe empty files."""
    with path.open("rb") as stream:
        os.fsync(stream.fileno())


def _remove_abandoned_files(folder: Path) -> None:
    """Remove the temporary files that a killed uploader left."""
    for path in folder.glob(".*.part"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                path.unlink()
