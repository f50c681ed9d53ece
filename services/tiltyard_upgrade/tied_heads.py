"""Mends the artifacts of version 0.1.0 whose config ties a head that differs from its embedding.

The torch engine answers with the head, and vLLM with the embedding. Each gets the config that the quantizer writes
today under the same key. No model is built here, so the two tensors are told by their names and shapes.
"""

import hashlib
import json
import re
from contextlib import suppress
from typing import Any

from tiltyard.errors import PermanentError
from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.store import BLOCK_BYTES, FileChecksum, Manifest
from tiltyard_quantizer.quantize.tied_head import untied
from tiltyard_quantizer.tensor_files.headers import TensorInfo, fetch_header

_HEAD_NAME = re.compile(r"(^|\.)(lm_head|embed_out|output_projection)\.weight$")

_StoredTensor = tuple[str, TensorInfo]
"""With the object that holds it."""


async def untie_heads(artifacts: Artifacts) -> None:
    """It lists the store, since the buckets know nothing of it after a replay, or once NATS's data was lost."""
    for key in await artifacts.backend.folders():
        if key.endswith("-f1"):  # As each of that version's keys does, and no reward model's.
            with suppress(ValueError):  # Its JSON is damaged, which shows when it is fetched.
                await _untie_if_wrong(key, artifacts)


async def _untie_if_wrong(key: str, artifacts: Artifacts) -> None:
    manifest = await artifacts.manifest(key)
    config = await artifacts.config(key)
    if not (manifest and config and _is_tied(config) and await _has_head_of_its_own(key, manifest, artifacts)):
        return
    content = json.dumps(untied(config), indent=2).encode()
    checksum = FileChecksum(size=len(content), sha256=hashlib.sha256(content).hexdigest())
    # The config goes last, so that after a crash it is still found to be wrong.
    await artifacts.save_manifest(key, Manifest(files=manifest.files | {"config.json": checksum}))
    await artifacts.backend.put_bytes(f"{key}/config.json", content)


def _is_tied(config: dict[str, Any]) -> bool:
    """transformers used to leave the entry out where it was true."""
    return any(part.get("tie_word_embeddings", True) for part in (config, config.get("text_config") or config))


async def _has_head_of_its_own(key: str, manifest: Manifest, artifacts: Artifacts) -> bool:
    tensors: dict[str, _StoredTensor] = {}
    for file in (f"{key}/{name}" for name in manifest.files if name.endswith(".safetensors")):
        size = await artifacts.backend.size_of(file) or 0
        try:
            header = await fetch_header(artifacts.backend.get_range, file, size)
        except PermanentError:
            return False  # The file is damaged, and its checksum gives it away when it is fetched.
        tensors |= {name: (file, info) for name, info in header.items()}
    head = next((tensor for name, tensor in tensors.items() if _HEAD_NAME.search(name)), None)
    if head is None:
        return False
    embeddings = [tensor for tensor in tensors.values() if tensor is not head and tensor[1].shape == head[1].shape]
    return bool(embeddings) and not any([await _are_equal(head, other, artifacts) for other in embeddings])


async def _are_equal(one: _StoredTensor, other: _StoredTensor, artifacts: Artifacts) -> bool:
    (file, info), (other_file, other_info) = one, other
    if info.dtype != other_info.dtype:
        return False
    for start in range(0, info.size, BLOCK_BYTES):
        length = min(BLOCK_BYTES, info.size - start)
        block = await artifacts.backend.get_range(file, info.offset + start, length)
        if block != await artifacts.backend.get_range(other_file, other_info.offset + start, length):
            return False
    return True
