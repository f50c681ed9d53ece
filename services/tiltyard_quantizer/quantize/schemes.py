"""What a profile means for one checkpoint, in the compressed-tensors layout that transformers and vLLM read."""

from dataclasses import dataclass
from typing import Any

from tiltyard.submissions import Profile
from tiltyard_quantizer.preflight.model_info import Anatomy
from tiltyard_quantizer.tensor_files.headers import Entry, Header

GROUPS = (128, 64, 32)
"""The sizes that vLLM's kernels take."""
GENTLER: dict[Profile, Profile] = {"q4": "s0", "fp8": "s0", "s0": "none"}


@dataclass(frozen=True)
class Scheme:
    profile: Profile
    group: int | None
    """How many weights of a row share a scale. None is the whole row."""
    matrices: frozenset[str]

    @property
    def bits(self) -> int:
        return 4 if self.profile == "q4" else 8

    def stored_as(self, name: str, entry: Entry) -> Header:
        """What a tensor becomes. For a matrix: its values, its scales, and if packed its shape."""
        if name not in self.matrices:
            return {name: entry}
        rows, width = entry.shape
        scales = {f"{name}_scale": Entry(entry.dtype, (rows, width // (self.group or width)))}
        if self.profile == "fp8":
            return {name: Entry("F8_E4M3", entry.shape)} | scales
        packed = {f"{name}_packed": Entry("I32", (rows, width * self.bits // 32))}
        return packed | scales | {f"{name}_shape": Entry("I64", (2,))}

    def describe(self) -> str:
        kind = "8-bit floats" if self.profile == "fp8" else f"{self.bits} bits"
        return f"{kind}, {f'in groups of {self.group}' if self.group else 'by channel'}"


def choose_scheme(profile: Profile, anatomy: Anatomy, header: Header) -> Scheme:
    per_word = {"s0": 4, "q4": 8}.get(profile, 1)
    parts = {} if profile == "none" else anatomy.parts
    matrices = [name for name, part in parts.items() if part.role != "other" and header[name].shape[1] % per_word == 0]
    # Some versions of vLLM take experts only in groups.
    grouped = profile == "q4" or (profile == "s0" and any(parts[name].role == "expert" for name in matrices))
    fitting = [size for size in GROUPS if all(header[name].shape[1] % size == 0 for name in matrices)]
    return Scheme(profile, fitting[0] if grouped and fitting else None, frozenset(matrices))


def quantization_config(scheme: Scheme, anatomy: Anatomy, header: Header) -> dict[str, Any]:
    fp8 = scheme.profile == "fp8"
    number = {"num_bits": scheme.bits, "type": "float" if fp8 else "int", "symmetric": True}
    weights = number | {
        "dynamic": False,
        "strategy": "group" if scheme.group else "channel",
        "group_size": scheme.group,
    }
    activations = number | {"dynamic": True, "strategy": "token"} if fp8 else None
    # transformers matches `ignore` against the model's names, and vLLM against the checkpoint's.
    quantized = {anatomy.parts[name].parameter.removesuffix(".weight") for name in scheme.matrices}
    left = {name for name in anatomy.parts.keys() - scheme.matrices if len(header[name].shape) == 2}
    left -= {name for name in left if anatomy.parts[name].parameter == anatomy.embedding}
    ignore = (set(anatomy.linear_modules) - quantized) | {name.removesuffix(".weight") for name in left}
    config = {
        "quant_method": "compressed-tensors",
        "format": "float-quantized" if fp8 else "pack-quantized",
        "quantization_status": "compressed",
        "ignore": sorted(ignore),
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights, "input_activations": activations}},
    }
    # Where a layer cannot stay compressed in transformers, it is told to expand the weights as it loads them.
    return config | {"dequantize": True} if anatomy.reads_weights or has_transposed(scheme, anatomy) else config


def has_transposed(scheme: Scheme, anatomy: Anatomy) -> bool:
    return any(anatomy.parts[name].role == "transposed" for name in scheme.matrices)
