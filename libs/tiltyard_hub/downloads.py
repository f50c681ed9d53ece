"""Downloads one file. It resumes where it was cut, and the file takes its name only once its checksum is right.

huggingface_hub's own downloader accepts corrupt bytes of the right length, and starts again from zero on each call.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path

import httpx
from filelock import AsyncFileLock
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.utils._headers import build_hf_headers

from tiltyard.errors import TransientError
from tiltyard_hub.digests import RepoFile
from tiltyard_hub.failures import hub_errors, refusal

Progress = Callable[[int], None]
"""Takes the number of the file's bytes that are there."""


async def download(
    url: str, repo: str, commit: str, name: str, file: RepoFile, target: Path, timeout: float, progress: Progress
) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    async with AsyncFileLock(f"{target}.lock"):
        if target.exists() or await _link_from_hub_cache(repo, commit, name, file, target):
            return
        part = Path(f"{target}.part")
        part.touch()
        with hub_errors(repo, None, f"The download of {name}"):
            digest = await _complete(url, repo, file, part, timeout, progress)
        if digest != file.digest:
            part.unlink()
            raise TransientError(f"{name} arrived corrupt: its checksum is not the one that the hub lists")
        part.replace(target)


async def _link_from_hub_cache(repo: str, commit: str, name: str, file: RepoFile, target: Path) -> bool:
    """A file that other tools on this machine have fetched is not fetched again."""
    cached = try_to_load_from_cache(repo, name, revision=commit)
    if not isinstance(cached, str) or (await asyncio.to_thread(file.hash_of, Path(cached))).hexdigest() != file.digest:
        return False
    target.unlink(missing_ok=True)  # A link whose file has since been deleted.
    target.symlink_to(Path(cached).resolve())
    return True


async def _complete(url: str, repo: str, file: RepoFile, part: Path, timeout: float, progress: Progress) -> str:
    have = part.stat().st_size
    hasher = await asyncio.to_thread(file.hash_of, part)
    if have >= file.size:
        return hasher.hexdigest()
    headers = build_hf_headers() | {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    # httpx drops the token when a redirect leaves the hub.
    async with (
        httpx.AsyncClient(timeout=timeout, follow_redirects=True) as http,
        http.stream("GET", url, headers=headers) as response,
    ):
        if not response.is_success:
            raise refusal(repo, None, response.status_code, response.headers)
        if response.status_code != httpx.codes.PARTIAL_CONTENT:
            have, hasher = 0, file.hasher()
        with part.open("ab" if have else "wb") as stream:
            async for chunk in response.aiter_bytes():
                stream.write(chunk)
                hasher.update(chunk)
                progress(have := have + len(chunk))
                if have > file.size:
                    break
    return hasher.hexdigest()
