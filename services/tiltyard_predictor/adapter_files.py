"""Gets a stored adapter's files onto this machine, and verifies them."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from tiltyard.errors import PermanentError, TransientError
from tiltyard_protocols.attachments import AdapterSource

TIMEOUT = httpx.Timeout(60, connect=10)


class CorruptAdapter(PermanentError):
    pass


@asynccontextmanager
async def open_adapter_files(source: AdapterSource, downloads: Path | None) -> AsyncIterator[Path]:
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
                raise TransientError(f"The artifact store answered {response.status_code} for the adapter")
            with target.open("wb") as file:
                async for chunk in response.aiter_bytes():
                    file.write(chunk)
    except httpx.HTTPError as error:
        raise TransientError(f"The predictor cannot reach the artifact store ({type(error).__name__})") from None


def _verify(source: AdapterSource, folder: Path) -> None:
    for name, expected in source.checksums.items():
        if not (folder / name).exists() or _sha256(folder / name) != expected:
            raise CorruptAdapter(
                f"{name} of the adapter {source.artifact} does not match its checksum. Redeploy to store it again."
            )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
