"""Writes an adapter in PEFT's format, in the one form that vLLM and the torch engine read alike. It needs no torch.

The tensors keep their bytes, and take the names of the model's layers. vLLM knows one scale for a whole adapter, so a
layer that has another gets the difference multiplied into its B.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tiltyard.errors import PermanentError
from tiltyard.file_names import ADAPTER_CONFIG, ADAPTER_WEIGHT_FILES
from tiltyard_artifacts.folder import disk_errors
from tiltyard_quantizer.report import REPORT_FILE, AdapterReport
from tiltyard_quantizer.source.lora import TensorUpdate
from tiltyard_quantizer.tensor_files.headers import FLOAT_DTYPES, TensorInfo, encode_header, read_header


@dataclass(frozen=True)
class AdapterPlan:
    layers: dict[str, TensorUpdate]
    base_repo: str | None

    @property
    def rank(self) -> int:
        return max(layer.rank for layer in self.layers.values())

    @property
    def scale(self) -> float:
        return max(abs(layer.scale) for layer in self.layers.values()) or 1.0

    def config(self) -> dict[str, Any]:
        ranks = {name: layer.rank for name, layer in self.layers.items() if layer.rank != self.rank}
        return {
            "peft_type": "LORA",
            "base_model_name_or_path": self.base_repo,
            "target_modules": sorted(self.layers),
            "r": self.rank,
            "lora_alpha": self.scale * self.rank,
            "rank_pattern": ranks,
            "alpha_pattern": {name: self.scale * rank for name, rank in ranks.items()},
        }


def write_adapter(plan: AdapterPlan, weights: Path, folder: Path) -> AdapterReport:
    header = read_header(weights)
    copies: dict[str, tuple[TensorInfo, float]] = {}  # Each with what it is multiplied by.
    for name, layer in plan.layers.items():
        assert layer.factors
        a, b = layer.factors
        copies[f"base_model.model.{name}.lora_A.weight"] = header[a], 1
        copies[f"base_model.model.{name}.lora_B.weight"] = header[b], layer.scale / plan.scale
    targets = {name: info if factor == 1 else info._replace(dtype="F32") for name, (info, factor) in copies.items()}
    encoded, layout = encode_header(targets)
    report = AdapterReport(rank=plan.rank)
    with disk_errors("write the adapter"):
        with weights.open("rb") as source, (folder / ADAPTER_WEIGHT_FILES[0]).open("wb") as target:
            target.write(encoded)
            for name in layout:
                info, factor = copies[name]
                source.seek(info.offset)
                raw = source.read(info.size)
                values = _finite_floats(name, raw, info.dtype)
                target.write(raw if factor == 1 else (values * np.float32(factor)).tobytes())
        (folder / ADAPTER_CONFIG).write_text(json.dumps(plan.config(), indent=2))
        (folder / REPORT_FILE).write_text(report.model_dump_json(indent=2))
    return report


def _finite_floats(name: str, raw: bytes, dtype: str) -> Any:
    if dtype not in FLOAT_DTYPES:
        raise PermanentError(f"The adapter's {name} is {dtype}. Save it in 16 or 32-bit floats.")
    if dtype == "BF16":  # The upper half of a float32.
        values = (np.frombuffer(raw, np.uint16).astype(np.uint32) << 16).view(np.float32)
    else:
        values = np.frombuffer(raw, np.float16 if dtype == "F16" else np.float32).astype(np.float32)
    if not np.isfinite(values).all():
        raise PermanentError(f"The adapter's {name} holds NaN or infinity. Submit an earlier checkpoint.")
    return values
