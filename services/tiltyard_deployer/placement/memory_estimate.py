"""Estimates how much memory a service needs. Pure functions."""

from dataclasses import dataclass
from typing import Any

from tiltyard.events import ModelFacts
from tiltyard_hardware.engines import bytes_per_weight, uses_completions_server
from tiltyard_protocols.predictor import MAX_KV_TOKENS
from tiltyard_settings import Settings

PROCESS_BYTES = 1e9
"""What a process takes for its code, a CUDA context, and activations."""
SANDBOX_BYTES = 60e6
"""What the processes that run a chat template take at rest. It is the host's memory, and never a GPU's."""


@dataclass(frozen=True)
class MemoryEstimate:
    model_bytes: float
    """The weights, the KV cache and, on a CPU, the sandbox. A completions server can spread them over several GPUs."""
    reward_bytes: float = 0.0
    attention_heads: int = 1
    """The number of GPUs must divide it. It is 1 where the model cannot be spread."""

    @property
    def total_bytes(self) -> float:
        return self.model_bytes + PROCESS_BYTES + self.reward_bytes

    def can_spread_over(self, device_count: int) -> bool:
        return self.attention_heads % device_count == 0

    def engine_bytes_per_device(self, device_count: int) -> float:
        return self.model_bytes / device_count + PROCESS_BYTES


def estimate_memory(
    model: ModelFacts, config: dict[str, Any], reward_file_bytes: int, settings: Settings, on_gpu: bool
) -> MemoryEstimate:
    """Estimates the memory of a model and its reward model, on the engine that the settings choose."""
    uses_server = uses_completions_server(settings, on_gpu)
    text_config = config.get("text_config") or config
    attention_heads = _dimension(text_config, "num_attention_heads", "n_head")

    is_dequantized = not uses_server and (config.get("quantization_config") or {}).get("dequantize")
    profile = "none" if is_dequantized else model.profile
    weight_bytes = max(model.num_parameters * bytes_per_weight(profile, settings, on_gpu), model.size_bytes)

    cache_bytes = _kv_cache_bytes(text_config, attention_heads, settings, on_gpu)
    if not uses_server:
        cache_bytes += int(settings.prefix_cache_gb * 1e9)

    reward_bytes_per_file_byte = 1.2 if on_gpu else 2
    reward_bytes = reward_file_bytes * reward_bytes_per_file_byte
    if reward_file_bytes and uses_server:  # It runs in the predictor, which is then a second process.
        reward_bytes += PROCESS_BYTES

    sandbox_bytes = 0 if on_gpu else SANDBOX_BYTES
    return MemoryEstimate(
        weight_bytes + cache_bytes + sandbox_bytes, reward_bytes, attention_heads if uses_server else 1
    )


def _kv_cache_bytes(config: dict[str, Any], attention_heads: int, settings: Settings, on_gpu: bool) -> int:
    layers = _dimension(config, "num_hidden_layers", "n_layer")
    kv_heads = _dimension(config, "num_key_value_heads", default=attention_heads)
    hidden_size = _dimension(config, "hidden_size", "n_embd")
    head_size = _dimension(config, "head_dim", default=hidden_size // attention_heads)
    tokens = max(MAX_KV_TOKENS, settings.max_input_tokens + settings.max_output_tokens)
    element_bytes = 2 if on_gpu else 4
    return 2 * layers * kv_heads * head_size * tokens * element_bytes  # Once for the keys, and once for the values.


def _dimension(config: dict[str, Any], *names: str, default: int = 1) -> int:
    """Reads a size that architectures give different names to."""
    for name in names:
        value = config.get(name)
        if isinstance(value, int) and value > 0:
            return value
    return default
