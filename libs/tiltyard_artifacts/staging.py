"""The staging folder, where the quantizer leaves a run's files for the uploader."""

import asyncio
import shutil
from pathlib import Path

from tiltyard.events import RunEvent
from tiltyard_settings import Settings


def staging_folder(settings: Settings, run: RunEvent) -> Path:
    return settings.staging / f"{run.submission_id}.{run.run}"


async def remove_folder(folder: Path) -> None:
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def draft_of(folder: Path) -> Path:
    """Where a folder is built before it takes its name."""
    return folder.with_name(f".{folder.name}.partial")


async def clear_staging(settings: Settings, run: RunEvent) -> None:
    await remove_folder(folder := staging_folder(settings, run))
    await remove_folder(draft_of(folder))
