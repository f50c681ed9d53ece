"""What a profile means for one checkpoint, in the compressed-tensors layout that transformers and vLLM read."""

import re
from dataclasses import dataclass
from typing import Any

from tiltyard.submissions import Profile
from tiltyard_quantizer.preflight.model_info import ModelInfo
from tiltyard_quantizer.tensor_files.headers import Header, TensorInfo

GROUP_SIZES = (128, 64, 32)
"""These are the sizes that vLLM's kernels take, best first."""
GENTLER_PROFILE: dict[Profile, Profile] = {"q4": "s0", "fp8": "s0", "s0": "none"}
_EXPERTS_IN_VLLM = r"re:.*\.experts\..*"
"""vLLM takes experts for quantized unless it finds them ignored under names such as `mlp.experts.0.up_proj`."""
_WORD_BITS = 32
_WEIGHTS_PER_WORD = {"s0": 4, "q4": 8}
"""The integer profiles pack their weights into 32-bit words, and a row must fill whole words."""


@dataclass(frozen=True)
class Scheme:
    """Which of a checkpoint's tensors are quantized, and how."""

    profile: Profile
    group_size: int | None
    """How many weights of a row share a scale. None is the whole row."""
    matrices: frozenset[str]

    @property
    def bits(self) -> int:
        return 4 if self.profile == "q4" else 8

    def output_tensors(self, name: str, info: TensorInfo) -> Header:
        """List what a tensor becomes. A matrix becomes its values, its scales, and if it is packed its shape."""
        if name not in self.matrices:
            return {name: info}
        rows, width = info.shape
        groups = width // (self.group_size or width)
        scales = TensorInfo(info.dtype, (rows, groups))
        if self.profile == "fp8":
            return {name: TensorInfo("F8_E4M3", info.shape), f"{name}_scale": scales}
        return {
            f"{name}_packed": TensorInfo("I32", (rows, width * self.bits // _WORD_BITS)),
            f"{name}_scale": scales,
            f"{name}_shape": TensorInfo("I64", (2,)),
        }

    def output_header(self, header: Header) -> Header:
        output: Header = {}
        for name, info in header.items():
            output |= self.output_tensors(name, info)
        return output

    def describe(self) -> str:
        precision = "8-bit floats" if self.profile == "fp8" else f"{self.bits} bits"
        grouping = f"in groups of {self.group_size}" if self.group_size else "by channel"
        return f"{precision}, {grouping}"


def choose_scheme(profile: Profile, model_info: ModelInfo, header: Header) -> Scheme:
    if profile == "none":
        return Scheme(profile, None, frozenset())
    weights_per_word = _WEIGHTS_PER_WORD.get(profile, 1)
    widths = {name: header[name].shape[1] for name, tensor in model_info.tensors.items() if tensor.kind != "other"}
    matrices = frozenset(name for name, width in widths.items() if width % weights_per_word == 0)
    has_experts = any(model_info.tensors[name].kind == "expert" for name in matrices)
    # Some versions of vLLM take experts only in groups.
    if profile == "q4" or (profile == "s0" and has_experts):
        for group_size in GROUP_SIZES:
            if all(widths[name] % group_size == 0 for name in matrices):
                return Scheme(profile, group_size, matrices)
    return Scheme(profile, None, matrices)


def quantization_config(scheme: Scheme, model_info: ModelInfo, header: Header) -> dict[str, Any]:
    """Build the section of config.json that tells transformers and vLLM how to read the weights."""
    is_fp8 = scheme.profile == "fp8"
    number_format = {"num_bits": scheme.bits, "type": "float" if is_fp8 else "int", "symmetric": True}
    weights = number_format | {
        "dynamic": False,
        "strategy": "group" if scheme.group_size else "channel",
        "group_size": scheme.group_size,
    }
    activations = (number_format | {"dynamic": True, "strategy": "token"}) if is_fp8 else None
    config: dict[str, Any] = {
        "quant_method": "compressed-tensors",
        "format": "float-quantized" if is_fp8 else "pack-quantized",
        "quantization_status": "compressed",
        "ignore": _ignored_modules(scheme, model_info, header),
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights, "input_activations": activations}},
    }
    # Where a layer cannot stay compressed in transformers, it is told to expand the weights as it loads them.
    if model_info.reads_weights or has_transposed(scheme, model_info):
        config["dequantize"] = True
    return config


def _ignored_modules(scheme: Scheme, model_info: ModelInfo, header: Header) -> list[str]:
    """Name the unquantized layers both ways: transformers matches the model's names, and vLLM the checkpoint's."""
    quantized = {model_info.tensors[name].parameter.removesuffix(".weight") for name in scheme.matrices}
    names_in_model = set(model_info.linear_modules) - quantized
    names_in_checkpoint = {
        name.removesuffix(".weight")
        for name, tensor in model_info.tensors.items()
        if name not in scheme.matrices and len(header[name].shape) == 2 and tensor.parameter != model_info.embedding
    }
    stacked_experts = {_EXPERTS_IN_VLLM} if model_info.stacks_experts else set()
    towers = _tower_patterns(names_in_model, quantized | scheme.matrices)
    return sorted(names_in_model | names_in_checkpoint | stacked_experts | towers)


def _tower_patterns(ignored: set[str], quantized: set[str]) -> set[str]:
    """Match all of each top-level module that has nothing quantized, such as a vision tower.

    vLLM may have a third name for its layers: it keeps the level `vision_model`, which transformers no longer saves.
    """
    paths = [name.removeprefix("model.").split(".") for name in ignored]
    top_level = {path[0] for path in paths if len(path) > 1}
    partly_quantized = {module for name in quantized for module in name.split(".")}
    return {rf"re:(.*\.)?{re.escape(tower)}\..*" for tower in top_level - partly_quantized}


def has_transposed(scheme: Scheme, model_info: ModelInfo) -> bool:
    return any(model_info.tensors[name].kind == "transposed" for name in scheme.matrices)
