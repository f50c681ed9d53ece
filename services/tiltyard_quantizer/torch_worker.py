"""The quantizer's torch work, for a child process. One child does it all, since importing torch takes seconds."""

from pathlib import Path

from tiltyard.records import Damage
from tiltyard_quantizer.preflight.inspection import inspect_model
from tiltyard_quantizer.preflight.model_info import ModelInfo
from tiltyard_quantizer.quantize.damage import measure_damage
from tiltyard_quantizer.quantize.schemes import Scheme
from tiltyard_quantizer.source.conversion import merge_shard, unpickle
from tiltyard_quantizer.source.lora import MergePlan
from tiltyard_quantizer.tensor_files.headers import Header


class TorchWorker:
    def inspect_model(self, folder: Path, header: Header | None) -> ModelInfo:
        return inspect_model(folder, header)

    def unpickle(self, source: Path, target: Path) -> None:
        unpickle(source, target)

    def merge_shard(self, shard: Path, adapter_file: Path, plan: MergePlan, target: Path) -> None:
        merge_shard(shard, adapter_file, plan, target)

    def measure_damage(
        self, config_folder: Path, tokenizer_folder: Path, outputs: dict[Path, Path], scheme: Scheme, max_texts: int
    ) -> Damage | str:
        return measure_damage(config_folder, tokenizer_folder, outputs, scheme, max_texts)
