"""The staging folder, where the quantizer leaves a run's files for the uploader."""

import asyncio
import glob
import re
import shutil
import uuid
from pathlib import Path

from tiltyard.events import RunEvent
from tiltyard.states import ModelFacts
from tiltyard_process.settings import Settings

BASE_FOLDER = "base"
ADAPTER_FOLDER = "adapter"
_FOLDER_NAME = re.compile(r"\.?(?P<submission_id>[a-z0-9_-]{1,64})\.(?P<run>[1-9]\d{0,8})(\.partial-\w{32})?")


def staging_folder(settings: Settings, run: RunEvent) -> Path:
    return settings.staging / f"{run.submission_id}.{run.run}"


def staged_artifacts(settings: Settings, run: RunEvent, model: ModelFacts) -> dict[str, Path]:
    """Where each of a run's artifacts is left, unless it is stored already."""
    folder = staging_folder(settings, run)
    if model.adapter:
        return {model.artifact: folder / BASE_FOLDER, model.adapter.artifact: folder / ADAPTER_FOLDER}
    return {model.artifact: folder}


def staged_runs(settings: Settings) -> list[RunEvent]:
    """List the runs that have a staging folder, whole or partial."""
    matches = [_FOLDER_NAME.fullmatch(path.name) for path in settings.staging.glob("*")]
    return [RunEvent(submission_id=match["submission_id"], run=int(match["run"])) for match in matches if match]


async def remove_folder(folder: Path) -> None:
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def partial_folder_of(folder: Path) -> Path:
    """Name a new place in which to build a folder. No two builds get the same, since a late one may still write."""
    return folder.with_name(f".{folder.name}.partial-{uuid.uuid4().hex}")


async def remove_partial_folders(folder: Path) -> None:
    """Remove what earlier builds of a folder have left."""
    for path in list(folder.parent.glob(f".{glob.escape(folder.name)}.partial-{'?' * 32}")):
        await remove_folder(path)


async def clear_staging(settings: Settings, run: RunEvent) -> None:
    folder = staging_folder(settings, run)
    await remove_folder(folder)
    await remove_partial_folders(folder)
