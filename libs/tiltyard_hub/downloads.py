"""Downloads one file. It resumes where it was cut, and the file takes its name only once its checksum is right.

huggingface_hub's own downloader accepts corrupt bytes of the right length, and starts again from zero on each call.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from filelock import AsyncFileLock
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.utils._headers import build_hf_headers

from tiltyard.errors import TransientError
from tiltyard_hub.checksums import RepoFile
from tiltyard_hub.errors import hub_errors, refusal


@dataclass(frozen=True)
class RemoteFile:
    url: str
    repo: str
    commit: str
    name: str
    timeout: float

    @asynccontextmanager
    async def get(self, byte_range: str | None) -> AsyncIterator[httpx.Response]:
        """httpx drops the token when a redirect leaves the hub."""
        headers = (
            build_hf_headers()
            | {"Accept-Encoding": "identity"}
            | ({"Range": f"bytes={byte_range}"} if byte_range else {})
        )
        with hub_errors(self.repo, None, f"The download of {self.name}"):
            async with (
                httpx.AsyncClient(timeout=self.timeout, follow_redirects=True) as http,
                http.stream("GET", self.url, headers=headers) as response,
            ):
                if not response.is_success:
                    raise refusal(self.repo, None, response.status_code, response.headers)
                yield response


def part_of(target: Path) -> Path:
    return Path(f"{target}.part")


async def download(remote: RemoteFile, file: RepoFile, target: Path) -> None:
    async with AsyncFileLock(f"{target}.lock"):
        if target.exists() or await _link_from_hub_cache(remote, file, target):
            return
        try:
            digest = await _complete(remote, file, part_of(target))
        except OSError as error:
            raise TransientError(f"Cannot store {remote.name} in {target.parent}: {error.strerror}") from error
        if digest != file.digest:
            part_of(target).unlink()
            raise TransientError(f"{remote.name} arrived corrupt: its checksum is not the one that the hub lists")
        part_of(target).replace(target)


async def download_range(remote: RemoteFile, start: int, length: int) -> bytes:
    """A mirror may ignore the range. Then the file is read only as far as needed."""
    content = bytearray()
    async with remote.get(f"{start}-{start + length - 1}") as response:
        skip = 0 if response.status_code == httpx.codes.PARTIAL_CONTENT else start
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) >= skip + length:
                break
    return bytes(content[skip : skip + length])


async def _link_from_hub_cache(remote: RemoteFile, file: RepoFile, target: Path) -> bool:
    """A file that other tools on this machine have fetched is not fetched again."""
    cached = try_to_load_from_cache(remote.repo, remote.name, revision=remote.commit)
    if not isinstance(cached, str) or (await asyncio.to_thread(file.hash_of, Path(cached))).hexdigest() != file.digest:
        return False
    target.unlink(missing_ok=True)  # A link whose file has since been deleted.
    target.symlink_to(Path(cached).resolve())
    return True


async def _complete(remote: RemoteFile, file: RepoFile, part: Path) -> str:
    part.touch()
    have, hasher = part.stat().st_size, await asyncio.to_thread(file.hash_of, part)
    if have < file.size:
        async with remote.get(f"{have}-" if have else None) as response:
            if response.status_code != httpx.codes.PARTIAL_CONTENT:
                have, hasher = 0, file.hasher()
            with part.open("ab" if have else "wb") as stream:
                async for chunk in response.aiter_bytes():
                    have += stream.write(chunk)
                    hasher.update(chunk)
                    if have > file.size:
                        break
    return hasher.hexdigest()
