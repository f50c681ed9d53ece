"""Gets the files of a stored artifact onto this machine, and verifies them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from tiltyard.errors import PermanentError, TransientError
from tiltyard_artifacts.store import MANIFEST, Manifest, checksum_of
from tiltyard_bus.protocols.attachments import ArtifactSource

TIMEOUT = httpx.Timeout(60, connect=10)


class CorruptArtifact(PermanentError):
    def __init__(self, artifact: str, file_name: str) -> None:
        super().__init__(f"{file_name} of the artifact {artifact} does not match its checksum.")
        self.artifact = artifact


@asynccontextmanager
async def open_stored_files(source: ArtifactSource, downloads: Path | None) -> AsyncIterator[Path]:
    """Yields the store's own folder if it has one. Otherwise it yields a copy in `downloads`, which goes afterwards."""
    if source.folder:
        await asyncio.to_thread(_verify, source, Path(source.folder))
        yield Path(source.folder)
        return
    if downloads:
        downloads.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=downloads) as folder:
        async with httpx.AsyncClient(timeout=TIMEOUT) as http:
            for name in source.checksums:
                await _download(http, source.urls[name], Path(folder, name))
        await asyncio.to_thread(_verify, source, Path(folder))
        yield Path(folder)


async def _download(http: httpx.AsyncClient, url: str, target: Path) -> None:
    """No error quotes the URL, whose signature is a secret."""
    try:
        async with http.stream("GET", url) as response:
            if response.status_code == 404:
                return
            if not response.is_success:
                raise TransientError(f"The artifact store answered {response.status_code} for {target.name}")
            with target.open("wb") as file:
                async for chunk in response.aiter_bytes():
                    file.write(chunk)
    except httpx.HTTPError as error:
        raise TransientError(f"The predictor cannot reach the artifact store ({type(error).__name__})") from None


def verify_download(artifact: str, folder: Path) -> None:
    """KServe's downloader checks nothing. It copies the artifact's manifest along with its files."""
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise CorruptArtifact(artifact, MANIFEST) from error
    checksums = {name: file.sha256 for name, file in manifest.files.items()}
    _verify(ArtifactSource(artifact=artifact, checksums=checksums), folder)


def _verify(source: ArtifactSource, folder: Path) -> None:
    for name, expected in source.checksums.items():
        if not (folder / name).exists() or checksum_of(folder / name).sha256 != expected:
            raise CorruptArtifact(source.artifact, name)
