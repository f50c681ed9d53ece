"""Picks the files of a local folder that its model or adapter needs: those that the quantizer would read."""

import shlex
from collections.abc import Collection
from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard.file_names import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHT_FILES,
    INDEX_SUFFIX,
    MAX_INDEX_BYTES,
    is_plain_name,
    is_small_file,
    is_weight_file,
    require_model_or_adapter,
    shards_in_index,
    weights_entry,
)
from tiltyard.validation import parse_json


def select_files(folder: Path) -> tuple[dict[str, int], list[str]]:
    """Return the sizes of the files to send, and the folder's other entries. A subfolder's name ends in a slash."""
    if not folder.is_dir():
        raise PermanentError(f"{folder} is not a folder on this machine. Only a folder can be uploaded.")
    names = sorted(path.name for path in folder.iterdir())
    needed = {name for name in names if is_small_file(name) and is_plain_name(name)}
    needed.update(_weights_and_their_config(folder, names))
    sizes = {name: _size_of_regular_file(folder / name) for name in sorted(needed)}
    left_out = [f"{name}/" if (folder / name).is_dir() else name for name in names if name not in needed]
    return sizes, left_out


def _weights_and_their_config(folder: Path, names: Collection[str]) -> list[str]:
    require_model_or_adapter(folder, names)
    entry = weights_entry(names)
    if entry is None:
        return _adapter_files(folder, names)
    if "config.json" not in names:
        raise PermanentError(f"{folder} has no config.json. Upload what transformers' save_pretrained writes.")
    if entry.endswith(INDEX_SUFFIX):
        return [entry, *_shards_in_index(folder / entry, names)]
    return [entry]


def _adapter_files(folder: Path, names: Collection[str]) -> list[str]:
    if ADAPTER_CONFIG not in names:
        raise PermanentError(f"{folder} has no model or adapter at its top level. {_where_to_look(folder, names)}")
    for name in ADAPTER_WEIGHT_FILES:
        if name in names:
            return [ADAPTER_CONFIG, name]
    raise PermanentError(f"{folder} has {ADAPTER_CONFIG}, but no {ADAPTER_WEIGHT_FILES[0]}. Save the adapter again.")


def _where_to_look(folder: Path, names: Collection[str]) -> str:
    configs = [*folder.glob("*/config.json"), *folder.glob(f"*/{ADAPTER_CONFIG}")]
    if configs:
        newest = max(configs, key=lambda path: path.lstat().st_mtime)
        return f"Name one of its subfolders, such as {newest.parent}."
    if any(name.lower().endswith(".gguf") for name in names):
        return "Upload the 16-bit model that its GGUF files were made from."
    return "Upload what save_pretrained writes."


def _shards_in_index(index: Path, names: Collection[str]) -> list[str]:
    if _size_of_regular_file(index) > MAX_INDEX_BYTES:
        raise PermanentError(f"{index} is over {MAX_INDEX_BYTES // 10**6} MB. Save the model again.")
    shards = shards_in_index(parse_json(index.read_bytes(), str(index)), index, names)
    for name in shards:
        if not (is_plain_name(name) and is_weight_file(name)):
            raise PermanentError(
                f"{index} names {name[:80]!r}, which is not a plain name of a weight file beside it. "
                "Save the model again."
            )
    return shards


def _size_of_regular_file(path: Path) -> int:
    """A link is refused, since it could send any file of this machine under a model's name."""
    if path.is_symlink():
        raise PermanentError(f"{path} is a link, and an upload follows none. {_how_to_avoid_links(path.parent)}")
    if not path.is_file():
        raise PermanentError(f"{path} is not a regular file. Move it out of the folder.")
    return path.stat().st_size


def _how_to_avoid_links(folder: Path) -> str:
    copy = f"upload a copy that has the files themselves: `cp -RL {shlex.quote(str(folder))} COPY`"
    snapshots = folder.resolve().parent
    cached_name = snapshots.parent.name
    if snapshots.name == "snapshots" and cached_name.startswith("models--"):
        repo = cached_name.removeprefix("models--").replace("--", "/")
        return f"This folder is Hugging Face's cache of {repo}. Submit {repo} by that name, or {copy}."
    return f"If you trust where the folder's links lead, {copy}."
