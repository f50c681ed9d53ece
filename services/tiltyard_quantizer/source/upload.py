"""Reads an upload from the artifact store, as the hub's files are read: each on demand, into the download cache."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import AsyncFileLock

from tiltyard.errors import PermanentError, TransientError
from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.hub import Snapshot
from tiltyard_artifacts.hub.cache import hold_in_cache
from tiltyard_artifacts.hub.checksums import RepoFile
from tiltyard_artifacts.uploads import UploadManifest, file_object, has_file, load_manifest, remove_file
from tiltyard_process.settings import Settings
from tiltyard_process.tasks import all_of

_CACHE_FOLDER = "-uploads"
"""It lies among the hub's repositories, so that it is trimmed with them. No repository's name begins with a dash."""


@dataclass(frozen=True)
class UploadSnapshot(Snapshot):
    """Its `repo` is the submission's label, which is only ever shown. The gateway has verified the listed digests."""

    manifest: UploadManifest
    artifacts: Artifacts

    def missing_bytes(self, name: str) -> int:
        return 0 if self.artifacts.backend.local_root else super().missing_bytes(name)

    async def read_range(self, name: str, start: int, length: int) -> bytes:
        return await self.artifacts.backend.get_range(self._object(name), start, length)

    async def fetch(self, name: str) -> Path:
        path = await super().fetch(name)
        # No uploaded file's name begins with a dot, so these two cannot be taken for one.
        async with AsyncFileLock(self.folder / f".{name}.lock"):
            if not path.exists():
                await self._download(name, self.folder / f".{name}.part", path)
        return path

    async def _download(self, name: str, partial: Path, target: Path) -> None:
        fetched = await self.artifacts.fetch_object(self._object(name), self.manifest.files[name].sha256, partial)
        if fetched is None:
            if not await has_file(self.artifacts, self.manifest, name):
                raise TransientError(f"{name} of {self.repo} has just been removed from the store")
            await remove_file(self.artifacts, self.manifest.file_id(name))  # Or a new upload would skip it.
            raise PermanentError(f"{name} of {self.repo} is damaged in the store. Upload the folder again.")
        if fetched == partial:
            partial.replace(target)
        else:  # A file of a local store is linked, not copied.
            target.unlink(missing_ok=True)
            target.symlink_to(fetched)

    def _object(self, name: str) -> str:
        return file_object(self.manifest.file_id(name))


@asynccontextmanager
async def open_upload(upload_id: str, label: str, artifacts: Artifacts, settings: Settings) -> AsyncIterator[Snapshot]:
    manifest = await load_manifest(artifacts, upload_id)
    if not (manifest and all(await all_of(has_file(artifacts, manifest, name) for name in manifest.files))):
        raise PermanentError(
            f"The files that were uploaded as {label} are no longer stored. "
            "Send them again with `tiltyard submit FOLDER --upload`."
        )
    files = {name: RepoFile(file.size, file.sha256) for name, file in manifest.files.items()}
    folder = settings.cache_dir / "hub" / _CACHE_FOLDER / upload_id
    folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    async with hold_in_cache(folder, settings):
        yield UploadSnapshot(label, None, files, folder, settings, manifest, artifacts)
