"""Keeps the download cache within its limit, and a reserve of disk for the database and the stream."""

import fcntl
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio.to_thread

from tiltyard.errors import PermanentError
from tiltyard_process.settings import Settings

_LOCK_POLL_SECONDS = 0.1


def _lock_path(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.use")


@asynccontextmanager
async def hold_in_cache(folder: Path, settings: Settings) -> AsyncIterator[None]:
    """Keep every process from evicting the snapshot while the block runs, and mark it as recently used."""
    try:
        with _lock_path(folder).open("a") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    break
                await anyio.sleep(_LOCK_POLL_SECONDS)
            os.utime(lock.name)
            folder.mkdir(exist_ok=True)
            yield
    finally:
        await anyio.to_thread.run_sync(trim_cache, settings)


def trim_cache(settings: Settings, incoming: int = 0) -> None:
    """Evict the snapshots that were used longest ago, until `incoming` more bytes fit the limit and the disk.

    Deleting gigabytes takes seconds, so call it in a thread.
    """
    locks = sorted(settings.cache_dir.glob("hub/*/*.use"), key=lambda lock: lock.stat().st_mtime)
    folders = [lock.with_suffix("") for lock in locks]
    sizes = {folder: _folder_size(folder) for folder in folders}
    excess = sum(sizes.values()) + incoming - settings.cache_limit_gb * 1e9
    if incoming:
        excess = max(excess, incoming - _available_disk(settings.cache_dir, settings))
    for folder, size in sizes.items():
        if excess > 0 and size:
            with _lock_path(folder).open("a") as lock, suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder, ignore_errors=True)
                excess -= size


def require_disk(folder: Path, size: int, settings: Settings) -> None:
    available = _available_disk(folder, settings)
    if size > available:
        raise PermanentError(
            f"This needs {size / 1e9:.3g} GB on the disk of {folder}, which has {max(available, 0) / 1e9:.3g} GB free "
            f"beyond its reserve of {settings.disk_reserve_gb:g} GB (TILTYARD_DISK_RESERVE_GB). Free some space."
        )


def _available_disk(folder: Path, settings: Settings) -> float:
    return shutil.disk_usage(folder).free - settings.disk_reserve_gb * 1e9


def _folder_size(folder: Path) -> int:
    total = 0
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):  # A download has just been renamed.
            total += path.lstat().st_size
    return total
