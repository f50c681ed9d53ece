"""Downloads one file. It resumes where it was cut, and the file takes its name only once its checksum is right.

huggingface_hub's own downloader accepts corrupt bytes of the right length, and starts again from zero on each call.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx
from filelock import AsyncFileLock
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]  # Its `__all__` is computed.

from tiltyard.errors import TransientError
from tiltyard_artifacts.folder import disk_errors
from tiltyard_artifacts.hub.checksums import RepoFile
from tiltyard_artifacts.hub.errors import error_for_status, translate_hub_errors

MAX_REQUEST_BYTES = 10 * 10**9
"""The hub's CDN refuses to send over 50 GB in one answer, so a large file comes in ranges."""


def hub_token(anonymous: bool) -> Literal[False] | None:
    """With None, huggingface_hub finds the operator's token, also that of `hf auth login`. With False it sends none."""
    return False if anonymous else None


@dataclass(frozen=True)
class RemoteFile:
    url: str
    repo: str
    commit: str
    name: str
    timeout: float
    anonymous: bool = False

    @asynccontextmanager
    async def get(self, byte_range: str | None) -> AsyncIterator[httpx.Response]:
        """Stream the file, or a range of it. httpx drops the token when a redirect leaves the hub."""
        headers = build_hf_headers(token=hub_token(self.anonymous)) | {"Accept-Encoding": "identity"}
        if byte_range:
            headers["Range"] = f"bytes={byte_range}"
        with translate_hub_errors(self.repo, None, f"The download of {self.name}"):
            async with (
                httpx.AsyncClient(timeout=self.timeout, follow_redirects=True) as http,
                http.stream("GET", self.url, headers=headers) as response,
            ):
                if not response.is_success:
                    raise error_for_status(
                        self.repo, None, response.status_code, response.headers, anonymous=self.anonymous
                    )
                yield response


def partial_path_of(target: Path) -> Path:
    """Name the file that holds a download until it is whole and verified."""
    return Path(f"{target}.part")


async def download(remote: RemoteFile, file: RepoFile, target: Path) -> None:
    async with AsyncFileLock(f"{target}.lock"):
        if target.exists() or await _link_from_hub_cache(remote, file, target):
            return
        partial = partial_path_of(target)
        with disk_errors(f"store {remote.name} in {target.parent}"):
            digest = await _resume_download(remote, file, partial)
        if digest != file.digest:
            partial.unlink()
            raise TransientError(f"{remote.name} arrived corrupt: its checksum is not the one that the hub lists")
        partial.replace(target)


async def download_range(remote: RemoteFile, start: int, length: int) -> bytes:
    """Download a range of bytes. If a mirror ignores the range, the file is read only as far as needed."""
    content = bytearray()
    async with remote.get(f"{start}-{start + length - 1}") as response:
        skip = 0 if response.status_code == httpx.codes.PARTIAL_CONTENT else start
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) >= skip + length:
                break
    return bytes(content[skip : skip + length])


async def _link_from_hub_cache(remote: RemoteFile, file: RepoFile, target: Path) -> bool:
    """Link a file that other tools on this machine have fetched, so that it is not fetched again."""
    cached = try_to_load_from_cache(remote.repo, remote.name, revision=remote.commit)
    if not isinstance(cached, str):
        return False
    hasher = await asyncio.to_thread(file.hash_of, Path(cached))
    if hasher.hexdigest() != file.digest:
        return False
    target.unlink(missing_ok=True)  # A link whose file has since been deleted.
    target.symlink_to(Path(cached).resolve())
    return True


async def _resume_download(remote: RemoteFile, file: RepoFile, partial: Path) -> str:
    """Append what the partial file lacks, and return the digest of all that it then holds."""
    partial.touch()
    received = partial.stat().st_size
    hasher = await asyncio.to_thread(file.hash_of, partial)
    while received < file.size:
        start = received
        async with remote.get(_next_range(start, file.size)) as response:
            is_whole = response.status_code != httpx.codes.PARTIAL_CONTENT
            if is_whole:
                received = 0
                hasher = file.hasher()
            with partial.open("ab" if received else "wb") as stream:
                async for chunk in response.aiter_bytes():
                    received += stream.write(chunk)
                    hasher.update(chunk)
                    if received > file.size:
                        break
        if is_whole or received == start:
            break
    return hasher.hexdigest()


def _next_range(received: int, size: int) -> str | None:
    if size - received > MAX_REQUEST_BYTES:
        return f"{received}-{received + MAX_REQUEST_BYTES - 1}"
    return f"{received}-" if received else None
