"""The names of the files that make up a model or a LoRA adapter, as transformers and PEFT save them."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from tiltyard.errors import PermanentError, some_of

CONFIG_FILES = ("config.json", "generation_config.json")
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
"""In transformers' order of preference. A sharded model has an index of that name instead."""
INDEX_SUFFIX = ".index.json"
MAX_INDEX_BYTES = 64 * 10**6
"""An index names every tensor, and a large mixture of experts has 200,000."""
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")

_VOCABULARY_FILES = ("tokenizer.json", "vocab.*", "tekken.json", "*.model")
_SMALL_FILES = (
    *CONFIG_FILES,
    "preprocessor_config.json",
    "processor_config.json",
    *_VOCABULARY_FILES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "merges.txt",
)
_PLAIN_NAME = re.compile(r"\w[\w.+-]{0,199}", re.ASCII)


def is_small_file(name: str) -> bool:
    """Whether it belongs to the configuration or the tokenizer."""
    return any(fnmatchcase(name, pattern) for pattern in _SMALL_FILES)


def is_vocabulary_file(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _VOCABULARY_FILES)


def is_weight_file(name: str) -> bool:
    """Whether it could be a shard. An index may give its shards any name."""
    return name.endswith((".safetensors", ".bin"))


def is_plain_name(name: str) -> bool:
    """Whether it names a visible file inside a folder, and means the same on every file system."""
    return _PLAIN_NAME.fullmatch(name) is not None and ".." not in name


def is_model_file(name: str) -> bool:
    """Whether some model or adapter could need a file of this name."""
    is_index = name.removesuffix(INDEX_SUFFIX) in WEIGHT_FILES
    return is_small_file(name) or is_weight_file(name) or is_index or name == ADAPTER_CONFIG


def require_model_or_adapter(place: object, names: Collection[str]) -> None:
    """transformers applies such an adapter to the weights beside it in a folder, but to its named base on the hub."""
    adapter = next((name for name in ADAPTER_WEIGHT_FILES if name in names), None)
    if adapter and ADAPTER_CONFIG in names and (weights := weights_entry(names)):
        raise PermanentError(
            f"{place} is ambiguous: it has both a whole model ({weights}) and an adapter ({adapter}), which may or "
            f"may not be merged into it. Remove {ADAPTER_CONFIG} to serve the model, or {weights} to serve the adapter."
        )


def shards_in_index(index: object, place: object, names: Collection[str]) -> list[str]:
    """The files that a parsed index names. `names` are those that lie beside it."""
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict) or not weight_map:
        raise PermanentError(f"{place} has no weight_map. Save the model again.")
    shards = sorted({str(name) for name in weight_map.values()})
    if missing := [name[:200] for name in shards if name not in names]:
        raise PermanentError(f"{place} names shards that are not beside it: {some_of(missing)}. Put every shard there.")
    return shards


def weights_entry(names: Collection[str]) -> str | None:
    """Find the file from which transformers would load a model: its weights, or the index of its shards."""
    candidates = (name + suffix for name in WEIGHT_FILES for suffix in ("", INDEX_SUFFIX))
    return next((name for name in candidates if name in names), None)
