"""The staging folder, where the quantizer leaves a run's files for the uploader."""

import asyncio
import re
import shutil
from pathlib import Path

from tiltyard.events import RunEvent
from tiltyard_settings import Settings


def staging_folder(settings: Settings, run: RunEvent) -> Path:
    return settings.staging / f"{run.submission_id}.{run.run}"


def staged_runs(settings: Settings) -> list[RunEvent]:
    names = (
        re.fullmatch(r"\.?([a-z0-9_-]{1,64})\.([1-9]\d{0,8})(\.partial)?", path.name)
        for path in settings.staging.glob("*")
    )
    return [RunEvent(submission_id=name[1], run=int(name[2])) for name in names if name]


async def remove_folder(folder: Path) -> None:
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def partial_folder_of(folder: Path) -> Path:
    """Where a folder is built before it takes its name."""
    return folder.with_name(f".{folder.name}.partial")


async def clear_staging(settings: Settings, run: RunEvent) -> None:
    await remove_folder(folder := staging_folder(settings, run))
    await remove_folder(partial_folder_of(folder))
