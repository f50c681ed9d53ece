"""The quantizer's torch work, for a child process. One child does it all, since importing torch takes seconds."""

from pathlib import Path

from tiltyard.states import Damage
from tiltyard_quantizer.calibrate.calibrator import Calibrator
from tiltyard_quantizer.calibrate.progress import Progress
from tiltyard_quantizer.calibrate.text import CalibrationText
from tiltyard_quantizer.preflight.inspection import inspect_model
from tiltyard_quantizer.preflight.model_info import ModelInfo
from tiltyard_quantizer.quantize.damage import measure_damage
from tiltyard_quantizer.quantize.model_files import ModelFiles
from tiltyard_quantizer.quantize.schemes import Scheme
from tiltyard_quantizer.source.conversion import merge_shard, unpickle
from tiltyard_quantizer.source.lora import MergePlan
from tiltyard_quantizer.tensor_files.headers import Header


class TorchWorker:
    _calibrator: Calibrator

    def inspect_model(self, folder: Path, header: Header | None) -> ModelInfo:
        return inspect_model(folder, header)

    def unpickle(self, source: Path, target: Path) -> None:
        unpickle(source, target)

    def merge_shard(self, shard: Path, adapter_file: Path, plan: MergePlan, target: Path) -> None:
        merge_shard(shard, adapter_file, plan, target)

    def start_calibration(
        self, files: ModelFiles, scheme: Scheme, model_info: ModelInfo, text: CalibrationText, device: str
    ) -> int:
        """Returns how many tokens it reads."""
        self._calibrator = Calibrator(files, scheme, model_info, text, device)
        return self._calibrator.tokens

    def calibrate_layer(self) -> Progress:
        progress = self._calibrator.calibrate_layer()
        if progress.finished:
            del self._calibrator
        return progress

    def measure_damage(self, files: ModelFiles, scheme: Scheme, max_texts: int) -> Damage | str:
        return measure_damage(files, scheme, max_texts)
