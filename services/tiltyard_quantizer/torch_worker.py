"""The quantizer's torch work, for a child process. One child does it all, since importing torch takes seconds."""

from pathlib import Path
from typing import Any

from tiltyard.records import Damage
from tiltyard_quantizer.preflight.inspection import inspect
from tiltyard_quantizer.preflight.model_info import Anatomy
from tiltyard_quantizer.quantize.damage import measure_damage
from tiltyard_quantizer.quantize.schemes import Scheme
from tiltyard_quantizer.source.conversion import merge_shard, unpickle
from tiltyard_quantizer.source.lora import Merge, plan_merge
from tiltyard_quantizer.tensor_files.headers import Header


class TorchWorker:
    def inspect(self, folder: Path, header: Header | None) -> Anatomy:
        return inspect(folder, header)

    def unpickle(self, source: Path, target: Path) -> None:
        unpickle(source, target)

    def plan_merge(self, config: dict[str, Any], adapter: Header, base: Header, anatomy: Anatomy) -> Merge:
        """It needs no torch, but runs the adapter's own regular expressions, which may never end."""
        return plan_merge(config, adapter, base, anatomy)

    def merge_shard(self, source: Path, adapter: Path, merge: Merge, target: Path) -> None:
        merge_shard(source, adapter, merge, target)

    def measure_damage(
        self, config_folder: Path, folder: Path, written: dict[Path, Path], scheme: Scheme, most_texts: int
    ) -> Damage | str:
        return measure_damage(config_folder, folder, written, scheme, most_texts)
