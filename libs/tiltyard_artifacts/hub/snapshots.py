"""A repository at one commit, or a folder: the list of its files, and each one on demand."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio.to_thread
import httpx2
import huggingface_hub
from pydantic import TypeAdapter

from tiltyard.errors import PermanentError
from tiltyard.file_names import INDEX_SUFFIX, MAX_INDEX_BYTES, is_weight_file
from tiltyard.submissions import is_folder
from tiltyard.validation import parse_json
from tiltyard_artifacts.folder import FolderBackend
from tiltyard_artifacts.hub.cache import hold_in_cache
from tiltyard_artifacts.hub.checksums import SHA256_HEX_LENGTH, RepoFile, cached_sha256
from tiltyard_artifacts.hub.downloads import RemoteFile, download, download_range, hub_token, partial_path_of
from tiltyard_artifacts.hub.errors import translate_hub_errors
from tiltyard_process.json_limits import has_more_values_than, require_shallow
from tiltyard_process.settings import Settings

MAX_SMALL_FILE_BYTES = 200 * 10**6
MAX_CONFIG_BYTES = 16 * 10**6
MAX_JSON_VALUES = 1_000_000
_Files = dict[str, RepoFile]
_FILES_JSON = TypeAdapter(_Files)


@dataclass(frozen=True)
class Snapshot:
    """The files of a repository at one commit, fetched on demand into `folder`. A local folder has no commit."""

    repo: str
    commit: str | None
    files: dict[str, RepoFile]
    """The files at the top level, which is where transformers looks."""
    folder: Path
    settings: Settings
    anonymous: bool = field(default=False, kw_only=True)
    """Whether its requests go without the operator's token."""

    async def require_download_allowed(self) -> None:
        """Ask the hub for a byte, whatever is cached. A listing proves nothing: a gated repository shows its own."""
        # The hub gives anyone the card and the licence of a gated model, but not its config.
        names = sorted(self.files, key=lambda name: (name.endswith("config.json"), self.files[name].size))
        if self.commit and names:
            await download_range(self._remote(names[-1]), 0, 1)

    async def fetch(self, name: str) -> Path:
        path = self.folder / name
        if self.files[name].size > MAX_SMALL_FILE_BYTES and not is_weight_file(name):
            raise PermanentError(
                f"{name} of {self.repo} is over {MAX_SMALL_FILE_BYTES // 10**6} MB, which only weights may be."
            )
        if self.commit and not path.exists():
            await download(self._remote(name), self.files[name], path)
        return path

    def missing_bytes(self, name: str) -> int:
        if (self.folder / name).exists():
            return 0
        with suppress(FileNotFoundError):
            return self.files[name].size - partial_path_of(self.folder / name).stat().st_size
        return self.files[name].size

    async def read_range(self, name: str, start: int, length: int) -> bytes:
        """The range must lie within the file, and not be empty."""
        if self.commit and not (self.folder / name).exists():
            return await download_range(self._remote(name), start, length)
        path = await self.fetch(name)
        with path.open("rb") as file:
            file.seek(start)
            return file.read(length)

    async def sha256(self, name: str) -> str:
        """The hub lists a large file's SHA-256. Any other file is read once, and again only after it has changed."""
        listed = self.files[name].digest
        if listed and len(listed) == SHA256_HEX_LENGTH:
            return listed
        path = await self.fetch(name)
        return await anyio.to_thread.run_sync(cached_sha256, path, self.settings.cache_dir, abandon_on_cancel=True)

    async def read_json(self, name: str) -> dict[str, Any]:
        """Read a configuration file, or an index of shards."""
        what = f"{name} of {self.repo}"
        ceiling = MAX_INDEX_BYTES if name.endswith(INDEX_SUFFIX) else MAX_CONFIG_BYTES
        if self.files[name].size > ceiling:
            raise PermanentError(f"{what} is over {ceiling // 10**6} MB. Save the model again.")
        return await anyio.to_thread.run_sync(_read_json_object, await self.fetch(name), what)

    def _remote(self, name: str) -> RemoteFile:
        url = huggingface_hub.hf_hub_url(self.repo, name, revision=self.commit, endpoint=_endpoint())
        return RemoteFile(url, self.repo, self.commit or "", name, self.settings.hub_timeout, self.anonymous)


def _read_json_object(path: Path, what: str) -> dict[str, Any]:
    raw = path.read_bytes()
    if has_more_values_than(MAX_JSON_VALUES, raw):
        raise PermanentError(f"{what} has more than {MAX_JSON_VALUES:,} values. Save the model again.")
    value = parse_json(raw, what)
    require_shallow(value, what)
    if not isinstance(value, dict):
        raise PermanentError(f"{what} should hold a JSON object")
    return value


@asynccontextmanager
async def open_snapshot(
    repo: str, revision: str | None, settings: Settings, *, anonymous: bool = False
) -> AsyncIterator[Snapshot]:
    """Open a folder, or pin a repository to a commit. Its downloads stay in the cache while the block runs."""
    if is_folder(repo):
        yield Snapshot(repo, None, _list_folder(Path(repo), revision), Path(repo), settings)
        return
    commit, files = await _cached_listing(repo, revision, settings, anonymous)
    folder = repository_cache(repo, settings) / commit
    async with hold_in_cache(folder, settings):
        yield Snapshot(repo, commit, files, folder, settings, anonymous=anonymous)


def repository_cache(repo: str, settings: Settings) -> Path:
    return settings.cache_dir / "hub" / repo.replace("/", "--")


async def _cached_listing(repo: str, revision: str | None, settings: Settings, anonymous: bool) -> tuple[str, _Files]:
    """Return a revision's commit and files. A commit never changes, so one that was listed before needs no request."""
    cache = FolderBackend(repository_cache(repo, settings))
    if revision and revision.isalnum() and (cached := await cache.get_bytes(f"{revision}.json")):
        return revision, _FILES_JSON.validate_json(cached)
    commit, files = await anyio.to_thread.run_sync(
        _list_repository, repo, revision, settings.hub_timeout, anonymous, abandon_on_cancel=True
    )
    await cache.put_bytes(f"{commit}.json", _FILES_JSON.dump_json(files))
    return commit, files


def _endpoint() -> str | None:
    """Read HF_ENDPOINT on each call, since huggingface_hub reads it only on import."""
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


def _list_repository(repo: str, revision: str | None, timeout: float, anonymous: bool) -> tuple[str, _Files]:
    huggingface_hub.get_session().timeout = httpx2.Timeout(timeout)  # It has none of its own.
    api = huggingface_hub.HfApi(endpoint=_endpoint(), token=hub_token(anonymous))
    with translate_hub_errors(repo, revision, f"Listing the files of {repo}", anonymous=anonymous):
        commit = api.model_info(repo, revision=revision, timeout=timeout).sha or ""
        if not commit.isalnum():
            raise PermanentError(f"{repo} has no commit yet. Upload the model, and submit it again.")
        files = {
            entry.path: RepoFile(entry.size, entry.lfs.sha256 if entry.lfs else entry.blob_id)
            for entry in api.list_repo_tree(repo, revision=commit)
            if isinstance(entry, huggingface_hub.RepoFile) and "/" not in entry.path
        }
        return commit, files
