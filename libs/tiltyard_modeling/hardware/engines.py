"""Which engine serves on a device, and how much memory it takes for each weight."""

import shlex
import shutil
from itertools import pairwise
from typing import Any, NamedTuple

from tiltyard_process.settings import Settings

_16_BIT_BYTES = 2.0
_32_BIT_BYTES = 4.0
_SERVER_BYTES = {"s0": 1.0, "fp8": 1.0, "q4": 0.55}
_CPU_KERNEL_BYTES = {"s0": 1.05, "fp8": 2.0, "q4": 0.6}
LORA_PLACEHOLDER = "{lora}"
_VLLM_LORA_MODEL_TYPES = {
    *("llama", "mistral", "qwen2", "qwen3", "phi3", "granite", "cohere", "glm4", "exaone4"),
    *("gemma", "gemma2", "gemma3", "gemma3_text"),
}
"""With LoRA enabled, vLLM refuses to start for an architecture that lacks it."""


class LoraSlots(NamedTuple):
    """How many adapters a server takes in one batch, and up to which rank."""

    adapters: int
    rank: int


def lora_slots(settings: Settings, config: dict[str, Any]) -> LoraSlots | None:
    """Reads them from the server's command. There are none if it applies no adapters to this model."""
    words = [word for argument in shlex.split(settings.server_command) for word in argument.split("=")]
    is_enabled = LORA_PLACEHOLDER in words or "--enable-lora" in words
    if not is_enabled or config.get("model_type") not in _VLLM_LORA_MODEL_TYPES:
        return None
    numbers = {option: int(value) for option, value in pairwise(words) if value.isdecimal()}
    return LoraSlots(numbers.get("--max-loras", 1), numbers.get("--max-lora-rank", 16))  # vLLM's defaults.


def uses_completions_server(settings: Settings, on_gpu: bool) -> bool:
    """Decides whether a completions server generates, and not the predictor's own torch engine."""
    if settings.engine == "auto":
        return on_gpu and _server_is_installed(settings)
    return settings.engine == "server"


def _server_is_installed(settings: Settings) -> bool:
    program = shlex.split(settings.server_command)[0]
    return shutil.which(program) is not None


def bytes_per_weight(profile: str, settings: Settings, on_gpu: bool) -> float:
    """Estimates a weight's size in memory. An engine expands the profiles that it has no kernels for."""
    if uses_completions_server(settings, on_gpu):
        return _SERVER_BYTES.get(profile, _16_BIT_BYTES)
    if on_gpu:
        return _16_BIT_BYTES
    if settings.cpu_kernels:
        return _CPU_KERNEL_BYTES.get(profile, _32_BIT_BYTES)
    return _32_BIT_BYTES
