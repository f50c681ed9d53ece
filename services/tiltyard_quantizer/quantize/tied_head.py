"""Finds a head that was trained apart from its embedding, though the config still ties the two.

transformers would use the head, and vLLM the embedding.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from tiltyard_quantizer.preflight.model_info import ModelInfo
from tiltyard_quantizer.tensor_files.headers import read_header

NOTICE = "config.json ties the head to the embedding, but their weights differ. The head's own are used."
_BLOCK_BYTES = 2**20


def untied(config: dict[str, Any]) -> dict[str, Any]:
    inner = {"text_config": untied(config["text_config"])} if config.get("text_config") else {}
    return config | inner | {"tie_word_embeddings": False}


def has_head_of_its_own(shards: Collection[Path], model_info: ModelInfo) -> bool:
    pair = (model_info.embedding, model_info.head)
    names = [name for name, tensor in model_info.tensors.items() if tensor.parameter in pair]
    if not model_info.ties_head or len(names) != len(pair):
        return False
    stored = [(path, info) for path in shards for name, info in read_header(path).items() if name in names]
    (first_path, first), (second_path, second) = stored
    if first.dtype != second.dtype:
        return True
    with first_path.open("rb") as one, second_path.open("rb") as other:
        one.seek(first.offset)
        other.seek(second.offset)
        sizes = (min(_BLOCK_BYTES, first.size - start) for start in range(0, first.size, _BLOCK_BYTES))
        return any(one.read(size) != other.read(size) for size in sizes)
