"""A repository at one commit, or a folder: the list of its files, and each one on demand."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anyio.to_thread
import httpx2
import huggingface_hub
from pydantic import TypeAdapter

from tiltyard.errors import PermanentError
from tiltyard.submissions import is_folder
from tiltyard.validation import parse_json
from tiltyard_hub.cache import in_use, trim_cache
from tiltyard_hub.checksums import RepoFile, remembered_sha256
from tiltyard_hub.downloads import RemoteFile, download, download_range, part_of
from tiltyard_hub.errors import hub_errors
from tiltyard_settings import Settings

LARGEST_SMALL_FILE = 200 * 10**6
_LISTING = TypeAdapter(dict[str, RepoFile])


@dataclass(frozen=True)
class Snapshot:
    repo: str
    commit: str | None
    files: dict[str, RepoFile]
    """The files at the top level, which is where transformers looks."""
    folder: Path
    settings: Settings

    async def fetch(self, name: str) -> Path:
        path = self.folder / name
        if self.files[name].size > LARGEST_SMALL_FILE and not name.endswith((".safetensors", ".bin")):
            raise PermanentError(
                f"{name} of {self.repo} is over {LARGEST_SMALL_FILE // 10**6} MB, which only weights may be."
            )
        if self.commit and not path.exists():
            await download(self._remote(name), self.files[name], path)
        return path

    def missing_bytes(self, name: str) -> int:
        if (self.folder / name).exists():
            return 0
        with suppress(FileNotFoundError):
            return self.files[name].size - part_of(self.folder / name).stat().st_size
        return self.files[name].size

    async def read_range(self, name: str, start: int, length: int) -> bytes:
        if self.commit and length and not (self.folder / name).exists():
            return await download_range(self._remote(name), start, length)
        with (await self.fetch(name)).open("rb") as file:
            file.seek(start)
            return file.read(length)

    async def sha256(self, name: str) -> str:
        """The hub lists it for large files. Any other file is read once, and again only after it has changed."""
        if len(listed := self.files[name].digest or "") == 64:
            return listed
        work = partial(remembered_sha256, await self.fetch(name), self.settings.cache_dir)
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)

    async def read_json(self, name: str) -> dict[str, Any]:
        value = parse_json((await self.fetch(name)).read_bytes(), f"{name} of {self.repo}")
        if not isinstance(value, dict):
            raise PermanentError(f"{name} of {self.repo} should hold a JSON object")
        return value

    def _remote(self, name: str) -> RemoteFile:
        url = huggingface_hub.hf_hub_url(self.repo, name, revision=self.commit, endpoint=_endpoint())
        return RemoteFile(url, self.repo, self.commit or "", name, self.settings.hub_timeout)


@asynccontextmanager
async def open_snapshot(repo: str, revision: str | None, settings: Settings) -> AsyncIterator[Snapshot]:
    """Its downloads stay in the cache while the block runs."""
    if is_folder(repo):
        yield Snapshot(repo, None, _list_folder(Path(repo), revision), Path(repo), settings)
        return
    home = settings.cache_dir / "hub" / repo.replace("/", "--")
    if revision and revision.isalnum() and (kept := home / f"{revision}.json").exists():
        commit, files = revision, _LISTING.validate_json(kept.read_bytes())  # A commit never changes.
    else:
        listing = partial(_list_repository, repo, revision, settings.hub_timeout)
        commit, files = await anyio.to_thread.run_sync(listing, abandon_on_cancel=True)
        home.mkdir(parents=True, exist_ok=True)
        draft = home / f"{commit}.{os.getpid()}"
        draft.write_bytes(_LISTING.dump_json(files))
        draft.replace(home / f"{commit}.json")
    try:
        async with in_use(home / commit):
            yield Snapshot(repo, commit, files, home / commit, settings)
    finally:
        trim_cache(settings)


def _endpoint() -> str | None:
    """huggingface_hub reads it only on import."""
    return os.environ.get("HF_ENDPOINT", "").rstrip("/") or None


def _list_folder(folder: Path, revision: str | None) -> dict[str, RepoFile]:
    if revision:
        raise PermanentError(f"{folder} is a folder, which has no revisions. Leave `revision` out.")
    try:
        return {path.name: RepoFile(path.stat().st_size) for path in sorted(folder.iterdir()) if path.is_file()}
    except OSError as error:
        raise PermanentError(
            f"Cannot read the folder {folder} on the server: {error.strerror}. Check the path."
        ) from error


def _list_repository(repo: str, revision: str | None, timeout: float) -> tuple[str, dict[str, RepoFile]]:
    _limit_waiting(timeout)
    api = huggingface_hub.HfApi(endpoint=_endpoint())
    with hub_errors(repo, revision, f"Listing the files of {repo}"):
        commit = api.model_info(repo, revision=revision, timeout=timeout).sha or ""
        if not commit.isalnum():
            raise PermanentError(f"{repo} has no commit yet. Upload the model, and submit it again.")
        return commit, {
            entry.path: RepoFile(entry.size, entry.lfs.sha256 if entry.lfs else entry.blob_id)
            for entry in api.list_repo_tree(repo, revision=commit)
            if isinstance(entry, huggingface_hub.RepoFile) and "/" not in entry.path
        }


def _limit_waiting(timeout: float) -> None:
    """The hub's client has no timeout of its own."""
    huggingface_hub.get_session().timeout = httpx2.Timeout(timeout)
