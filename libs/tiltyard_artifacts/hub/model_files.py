"""Which of a repository's files make up the model. Anything else, such as optimizer state, is never fetched."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio.to_thread

from tiltyard.errors import PermanentError
from tiltyard.file_names import INDEX_SUFFIX, is_small_file, shards_in_index, weights_entry
from tiltyard_artifacts.hub.cache import require_disk, trim_cache
from tiltyard_artifacts.hub.config_limits import require_modest_counts
from tiltyard_artifacts.hub.snapshots import Snapshot, open_snapshot
from tiltyard_process.progress import LogCallback
from tiltyard_process.settings import Settings

MAX_SMALL_FILES_BYTES = 500 * 10**6


def small_files(snapshot: Snapshot) -> list[str]:
    """List the files of the configuration and the tokenizer."""
    names = [name for name in snapshot.files if is_small_file(name)]
    if _total_size(snapshot, names) > MAX_SMALL_FILES_BYTES:
        raise PermanentError(
            f"The configuration and tokenizer files of {snapshot.repo} are over {MAX_SMALL_FILES_BYTES // 10**6} MB "
            "together. Remove those that the model does not use."
        )
    return names


def _total_size(snapshot: Snapshot, names: list[str]) -> int:
    return sum(snapshot.files[name].size for name in names)


async def read_config(snapshot: Snapshot) -> dict[str, Any]:
    """Read config.json, and refuse one that transformers could not build a model from in bounded time."""
    config = await snapshot.read_json("config.json")
    require_modest_counts(config, snapshot.repo)
    return config


def require_size(repo: str, size: int, settings: Settings) -> None:
    if size > settings.max_repo_gb * 1e9:
        raise PermanentError(
            f"The weights of {repo} are {size / 1e9:.3g} GB, and the ceiling is {settings.max_repo_gb:g} GB. "
            "Submit a smaller model, or have the operator raise TILTYARD_MAX_REPO_GB."
        )


async def weight_files(snapshot: Snapshot) -> list[str]:
    """List the files that transformers would load, in its order of preference."""
    entry = weights_entry(snapshot.files)
    if entry and entry.endswith(INDEX_SUFFIX):
        return shards_in_index(await snapshot.read_json(entry), f"{entry} of {snapshot.repo}", snapshot.files)
    if entry:
        return [entry]
    if any(name.lower().endswith(".gguf") for name in snapshot.files):
        raise PermanentError(f"{snapshot.repo} has only GGUF files. Submit the 16-bit model that they were made from.")
    raise PermanentError(
        f"{snapshot.repo} has no weights at its top level (model.safetensors, pytorch_model.bin, or an index of "
        "shards). Submit what transformers' save_pretrained writes."
    )


async def check_classifier(snapshot: Snapshot) -> list[str]:
    """Refuse what is not a sequence classifier, before any large download, and return its weight files."""
    config = await read_config(snapshot) if "config.json" in snapshot.files else {}
    architectures = [str(name) for name in config.get("architectures") or []]
    architecture = architectures[0] if architectures else "model without a config"
    if not architecture.endswith("ForSequenceClassification"):
        raise PermanentError(
            f"{snapshot.repo} is a {architecture}, but a reward model or a judge must be a sequence classifier "
            "(an architecture that ends in ForSequenceClassification)."
        )
    return await _weight_files_within_ceiling(snapshot)


async def _weight_files_within_ceiling(snapshot: Snapshot) -> list[str]:
    weights = await weight_files(snapshot)
    require_size(snapshot.repo, _total_size(snapshot, weights), snapshot.settings)
    return weights


async def float32_bytes_of_classifier(
    repo: str, revision: str | None, settings: Settings, *, anonymous: bool = False
) -> int:
    """Estimate the memory that a classifier takes on a CPU, without fetching its weights."""
    async with open_snapshot(repo, revision, settings, anonymous=anonymous) as snapshot:
        file_bytes = _total_size(snapshot, await check_classifier(snapshot))
        config = await read_config(snapshot)
    is_float32 = (config.get("dtype") or config.get("torch_dtype")) == "float32"
    return file_bytes if is_float32 else 2 * file_bytes


@asynccontextmanager
async def open_classifier(
    repo: str, revision: str | None, settings: Settings, say: LogCallback, *, anonymous: bool = False
) -> AsyncIterator[Path]:
    """Download a reward model or a judge, and yield its folder. It stays in the cache while the block runs."""
    async with open_snapshot(repo, revision, settings, anonymous=anonymous) as snapshot:
        yield await _download(snapshot, await check_classifier(snapshot), say)


@asynccontextmanager
async def open_any_model(
    repo: str, settings: Settings, say: LogCallback, revision: str | None = None
) -> AsyncIterator[Path]:
    """Like `open_classifier`, for a model that is yet to be made a classifier."""
    async with open_snapshot(repo, revision, settings) as snapshot:
        weights = await _weight_files_within_ceiling(snapshot)
        await read_config(snapshot)  # It refuses a config that is over the ceilings.
        yield await _download(snapshot, weights, say)


async def _download(snapshot: Snapshot, weights: list[str], say: LogCallback) -> Path:
    if size := sum(map(snapshot.missing_bytes, weights)):
        await anyio.to_thread.run_sync(trim_cache, snapshot.settings, size)
        require_disk(snapshot.folder, size, snapshot.settings)
        await say(f"Fetching {snapshot.repo} ({size / 1e6:,.0f} MB).")
    for name in (*small_files(snapshot), *weights):
        await snapshot.fetch(name)
    return snapshot.folder
