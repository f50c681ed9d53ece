"""What the model on the meta device says about a checkpoint. Fine-tunes of one base share it, so it is cached."""

import hashlib
import json
import uuid
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from tiltyard_quantizer.tensor_files.headers import Header

FORMAT_VERSION = 1
"""Part of an artifact's key. Raise it whenever the same source and profile would give other bytes."""

KEPT = 256

Role = Literal["linear", "expert", "transposed", "other"]
"""`transposed` is GPT-2's Conv1D, whose weight is [inputs, outputs]. `other` is never quantized."""


class Part(BaseModel, frozen=True):
    parameter: str
    """The model's name for it, which may differ from the checkpoint's."""
    role: Role


class Anatomy(BaseModel, frozen=True):
    architecture: str
    num_parameters: int
    tokenizer_size: int
    embedding_rows: int
    embedding: str
    head: str
    linear_modules: list[str]
    reads_weights: bool
    """Whether the model's own code reads its layers' `weight`, which a compressed layer lacks."""
    parts: dict[str, Part]
    """By name in the checkpoint. A tensor that the model does not use is absent."""


async def cached(
    cache: Path, folder: Path, header: Header | None, inspect: Callable[[], Awaitable[Anatomy]]
) -> Anatomy:
    """Inspecting imports torch and transformers, which takes longer than quantizing a few GB."""
    shapes = header and sorted((name, entry.dtype, entry.shape) for name, entry in header.items())
    digest = hashlib.sha256(json.dumps([FORMAT_VERSION, version("transformers"), shapes]).encode())
    for path in sorted(path for path in folder.iterdir() if path.is_file()):
        digest.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    file = cache / "anatomies" / f"{digest.hexdigest()}.json"
    try:
        return Anatomy.model_validate_json(file.read_bytes())
    except (OSError, ValueError):
        anatomy = await inspect()
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(uuid.uuid4().hex)
    draft.write_text(anatomy.model_dump_json())
    draft.replace(file)
    for old in sorted(file.parent.glob("*.json"), key=lambda path: -path.stat().st_mtime)[KEPT:]:
        old.unlink(missing_ok=True)
    return anatomy
