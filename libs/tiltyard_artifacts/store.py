"""Stores and fetches artifacts. The manifest keeps our own SHA-256 sums, since not every S3 server checks its."""

import asyncio
import hashlib
import json
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, Protocol

from pydantic import BaseModel, Field

from tiltyard.errors import PermanentError
from tiltyard_artifacts.folder import FolderBackend
from tiltyard_process.settings import Settings

MANIFEST = "manifest.json"
REWARD_PREFIX = "reward-"
FETCH_ATTEMPTS = 2
"""The first copy of a file may have been corrupted on its way."""
BLOCK_BYTES = 16 * 2**20
"""How much of a stored file is read at a time."""
URL_LIFETIME = 900
URL_REUSE_SECONDS = 60
"""Far less than their lifetime, since a URL also expires with the role's credentials that signed it."""


class Backend(Protocol):
    """What the store needs of a folder or a bucket. An object appears whole or not at all."""

    location: str
    local_root: Path | None
    """The folder that holds the objects, if they are on this machine."""

    async def put_file(self, name: str, source: Path) -> None: ...

    async def put_bytes(self, name: str, content: bytes) -> None: ...

    async def put_stream(self, name: str, chunks: AsyncIterable[bytes], size: int) -> None:
        """Store `size` bytes without holding them in memory. If `chunks` raises, even at its end, nothing is left."""

    async def size_of(self, name: str) -> int | None: ...

    async def folders(self) -> list[str]:
        """Those at the top level. A store that has never been written to has none."""

    async def get_bytes(self, name: str) -> bytes | None: ...

    async def get_range(self, name: str, start: int, length: int) -> bytes:
        """The range must lie within the object, and not be empty."""

    async def get_file(self, name: str, download_path: Path) -> Path:
        """Return the object's own local path if it has one, or else download it. The file may be missing."""

    async def download_url(self, name: str, seconds: int) -> str | None:
        """Presign a URL that needs no credentials. A folder has none."""

    async def delete(self, name: str) -> None:
        """Deleting what is not there is no error."""

    async def delete_all(self, folder: str) -> None: ...

    async def missing_permissions(self) -> list[str]:
        """Try all that Tiltyard and KServe's downloader do, and name what is refused."""


class FileChecksum(BaseModel, frozen=True):
    size: int
    sha256: str


class Manifest(BaseModel, frozen=True):
    files: dict[Annotated[str, Field(pattern=r"^[^/.][^/]*$")], FileChecksum]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())


def checksum_of(path: Path) -> FileChecksum:
    with path.open("rb") as stream:
        return FileChecksum(size=path.stat().st_size, sha256=hashlib.file_digest(stream, "sha256").hexdigest())


class Artifacts:
    """The artifact store. An artifact is a folder of files and their manifest, under a key."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._urls: dict[str, dict[str, str]] = {}
        self._urls_since = 0.0

    async def manifest(self, key: str) -> Manifest | None:
        content = await self.backend.get_bytes(f"{key}/{MANIFEST}")
        return None if content is None else Manifest.model_validate_json(content)

    async def require_manifest(self, key: str) -> Manifest:
        if manifest := await self.manifest(key):
            return manifest
        raise PermanentError(f"The artifact {key} is not in {self.backend.location}. Redeploy to build it again.")

    async def config(self, key: str) -> dict[str, Any]:
        """A model's `config.json`. It is empty if the artifact is gone."""
        content = await self.backend.get_bytes(f"{key}/config.json")
        return dict(json.loads(content)) if content else {}

    async def store(self, key: str, folder: Path, names: Iterable[str] | None = None) -> Manifest:
        """Store the folder's files, or only those that are named."""
        files = {}
        for path in sorted(folder.iterdir() if names is None else map(folder.joinpath, names)):
            files[path.name] = await asyncio.to_thread(checksum_of, path)
            await self.backend.put_file(f"{key}/{path.name}", path)
        return await self.save_manifest(key, Manifest(files=files))

    async def save_manifest(self, key: str, manifest: Manifest) -> Manifest:
        await self.backend.put_bytes(f"{key}/{MANIFEST}", manifest.model_dump_json(indent=2).encode())
        return manifest

    async def fetch(self, key: str, spare: Path) -> Path:
        """Verify an artifact and return its folder: the store's own if it is local, or `spare` after a download."""
        manifest = await self.require_manifest(key)
        for name, expected in manifest.files.items():
            if await self.fetch_object(f"{key}/{name}", expected.sha256, spare / name) is None:
                await self.mark_corrupt(key)
                remedy = "Restore it from a backup" if key.startswith(REWARD_PREFIX) else "Redeploy to build it again"
                raise PermanentError(f"{name} of the artifact {key} does not match its checksum. {remedy}.")
        return self.backend.local_root / key if self.backend.local_root else spare

    async def fetch_object(self, name: str, sha256: str, download_path: Path) -> Path | None:
        """Return where a verified copy is, or None if the object is gone or damaged."""
        for _ in range(FETCH_ATTEMPTS):
            path = await self.backend.get_file(name, download_path)
            if path.exists() and (await asyncio.to_thread(checksum_of, path)).sha256 == sha256:
                return path
        download_path.unlink(missing_ok=True)
        return None

    async def is_intact(self, key: str) -> bool:
        """Verify the store's own files, with no copy on disk. Someone's bad download must not cost an artifact."""
        manifest = await self.manifest(key)
        if manifest is None:
            return False
        for name, expected in manifest.files.items():
            stored, size = f"{key}/{name}", expected.size
            if await self.backend.size_of(stored) != size:
                return False
            digest = hashlib.sha256()
            for start in range(0, size, BLOCK_BYTES):
                block = await self.backend.get_range(stored, start, min(BLOCK_BYTES, size - start))
                await asyncio.to_thread(digest.update, block)
            if digest.hexdigest() != expected.sha256:
                return False
        return True

    async def download_urls(self, key: str, names: Iterable[str]) -> dict[str, str]:
        """URLs by which a predictor pulls an artifact's files. Each chat needs them, so they are kept for a while."""
        if time.monotonic() - self._urls_since > URL_REUSE_SECONDS:
            self._urls = {}
            self._urls_since = time.monotonic()
        if key not in self._urls:
            urls = {name: await self.backend.download_url(f"{key}/{name}", URL_LIFETIME) for name in names}
            self._urls[key] = {name: url for name, url in urls.items() if url}
        return self._urls[key]

    async def mark_corrupt(self, key: str) -> None:
        """Without its manifest, no later submission reuses it.

        A trained reward model keeps its manifest. It cannot be built again, and its files may yet be restored.
        """
        if not key.startswith(REWARD_PREFIX):
            await self.backend.delete(f"{key}/{MANIFEST}")

    async def remove(self, key: str) -> None:
        """The manifest goes first, so that a removal that breaks off leaves nothing that looks whole."""
        await self.backend.delete(f"{key}/{MANIFEST}")
        await self.backend.delete_all(key)


@asynccontextmanager
async def open_artifacts(settings: Settings) -> AsyncIterator[Artifacts]:
    url = settings.artifact_url or str(settings.home / "artifacts")
    if url.startswith("s3://"):
        from tiltyard_artifacts.s3 import open_s3  # Importing boto takes a while.

        async with open_s3(url) as backend:
            yield Artifacts(backend)
    elif "://" in url.removeprefix("file://"):
        raise PermanentError(
            "TILTYARD_ARTIFACT_URL should be a folder or s3://bucket/prefix; AWS_ENDPOINT_URL names the server"
        )
    else:
        yield Artifacts(FolderBackend(Path(url.removeprefix("file://")).expanduser().absolute()))
