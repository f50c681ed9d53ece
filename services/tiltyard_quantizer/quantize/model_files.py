"""Where a build keeps the original model and the quantized one, for the torch worker to run them."""

from pathlib import Path
from typing import NamedTuple


class ModelFiles(NamedTuple):
    config_folder: Path
    tokenizer_folder: Path
    outputs: dict[Path, Path]
    """The quantized shard of each original one."""
    text_only: bool
    """Whether the originals are of a multimodal model, whose text model's tensors take other names."""
