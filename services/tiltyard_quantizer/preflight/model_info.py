"""What inspecting a model finds out about its checkpoint. Fine-tunes of one base share it, so it is cached."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from tiltyard_artifacts.folder import FolderBackend
from tiltyard_quantizer.tensor_files.headers import Header

MAX_CACHE_FILES = 256

TensorKind = Literal["linear", "expert", "transposed", "other"]
"""`transposed` is GPT-2's Conv1D, whose weight is [inputs, outputs]. `other` is never quantized."""


class CheckpointTensor(BaseModel, frozen=True):
    """What a tensor of the checkpoint is to the model."""

    parameter: str
    """The model's name for it, which may differ from the checkpoint's."""
    kind: TensorKind


class ModelInfo(BaseModel, frozen=True):
    """What a process without torch needs to know about a model."""

    architecture: str
    num_parameters: int
    tokenizer_size: int
    embedding_rows: int
    embedding: str
    head: str
    ties_head: bool
    linear_modules: list[str]
    reads_weights: bool
    """Whether the model's own code reads its layers' `weight`, which a compressed layer lacks."""
    stacks_experts: bool
    """Whether the checkpoint has a layer's experts in one tensor."""
    text_config: dict[str, Any] | None
    """The config of the text model alone, where that is all that transformers builds of a multimodal checkpoint."""
    renames_text_model: bool
    """Whether transformers has no causal model for the whole, so that the text model's tensors take other names."""
    unused_tensors: list[str]
    """The tensors that the model does not use, less those that are routinely left out, such as a tower's."""
    tensors: dict[str, CheckpointTensor]
    """The keys are the checkpoint's names. A tensor that the model does not use is absent."""

    @property
    def stored_names(self) -> dict[str, str]:
        """The checkpoint's name for each parameter that it stores."""
        return {tensor.parameter: name for name, tensor in self.tensors.items()}


Inspect = Callable[[Path, Header | None], Awaitable[ModelInfo]]


async def cached_model_info(cache_dir: Path, inspect: Inspect, folder: Path, header: Header | None) -> ModelInfo:
    """Call `inspect` only on a miss: it imports torch and transformers, which takes longer than quantizing a few GB."""
    key = await asyncio.to_thread(_cache_key, folder, header)
    path = cache_dir / "model_info" / f"{key}.json"
    try:
        return ModelInfo.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        model_info = await inspect(folder, header)
    await FolderBackend(path.parent).put_bytes(path.name, model_info.model_dump_json().encode())
    _evict_oldest(path.parent)
    return model_info


def _cache_key(folder: Path, header: Header | None) -> str:
    shapes = None if header is None else sorted((name, info.dtype, info.shape) for name, info in header.items())
    digest = hashlib.sha256(json.dumps([list(ModelInfo.model_fields), version("transformers"), shapes]).encode())
    for path in sorted(folder.iterdir()):
        if path.is_file():
            digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def _evict_oldest(folder: Path) -> None:
    newest_first = sorted(folder.glob("*.json"), key=lambda path: path.stat().st_mtime, reverse=True)
    for path in newest_first[MAX_CACHE_FILES:]:
        path.unlink(missing_ok=True)
