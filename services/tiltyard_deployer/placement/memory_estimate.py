"""Estimates how much memory a service needs. Pure functions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from tiltyard.states import ModelFacts
from tiltyard_clients.predictor import MAX_KV_TOKENS
from tiltyard_deployer.placement.model_shape import ModelShape
from tiltyard_modeling.hardware.engines import bytes_per_weight, lora_slots, uses_completions_server
from tiltyard_process.settings import Settings
from tiltyard_process.settings.model import MAX_FLOAT32_CLASSIFIER_BYTES, VLLM_BATCHED_TOKENS, VLLM_SEQUENCES

PROCESS_BYTES = 1e9
"""What a process takes for its code and a CUDA context."""
CUDA_GRAPH_BYTES = 0.5e9
SANDBOX_BYTES = 60e6
"""What the processes that run a chat template take at rest. It is the host's memory, and never a GPU's."""
SPARE_TOKENS = 2048
"""vLLM holds a block of its cache back, and does not start unless the longest request fits in the rest."""
_USUAL_LIMITS = {"max_input_tokens": 4096, "max_output_tokens": 512}
LOGIT_COPIES = 6
"""Sampling with penalties and top-p holds about this many 32-bit copies of a step's logits."""


@dataclass(frozen=True)
class Context:
    """How many tokens a prompt and its reply may have together."""

    length: int = 0
    """What the cache holds."""
    wanted: int = 0
    """What the model and the ceilings allow."""
    token_bytes: int = 0


@dataclass(frozen=True)
class MemoryEstimate:
    model_bytes: float
    """The weights and, on a CPU, the sandbox. A completions server can spread them over several GPUs."""
    attachment_bytes: float = 0.0
    """Reward models and adapters, on the first device. It grows as submissions join the engine."""
    attention_heads: int = 1
    """The number of GPUs must divide it. It is 1 where the model cannot be spread."""
    kv_heads: int = 1
    """They are split among the GPUs, or each is copied to equally many."""
    column_groups: int = 0
    """The most parts into which every layer's inputs can be cut without cutting a quantization group. 0 is any."""
    cache_bytes: float = 0.0
    working_bytes: float = 0.0
    """Activations, CUDA graphs and the slots for adapters, on each device."""
    context: Context = Context()

    @property
    def total_bytes(self) -> float:
        return self.engine_bytes_per_device(1) + self.attachment_bytes

    def can_spread_over(self, device_count: int) -> bool:
        shares_kv_heads = self.kv_heads % device_count == 0 or device_count % self.kv_heads == 0
        return shares_kv_heads and self.attention_heads % device_count == 0 and self.column_groups % device_count == 0

    def cache_bytes_per_device(self, device_count: int) -> float:
        return self.cache_bytes / min(device_count, self.kv_heads)

    def engine_bytes_per_device(self, device_count: int) -> float:
        own_share = self.model_bytes / device_count + self.cache_bytes_per_device(device_count)
        return own_share + self.working_bytes + PROCESS_BYTES

    def lengthened(self, spare_bytes: float, device_count: int) -> Self:
        """With as much more of the wanted context as `spare_bytes` on each device hold."""
        context = self.context
        if context.length >= context.wanted:
            return self
        spare_tokens = int(max(spare_bytes, 0) * min(device_count, self.kv_heads) // context.token_bytes)
        added = min(context.wanted - context.length, spare_tokens)
        cache_bytes = self.cache_bytes + added * context.token_bytes
        return replace(self, cache_bytes=cache_bytes, context=replace(context, length=context.length + added))


def estimate_memory(
    model: ModelFacts, config: dict[str, Any], reward_file_bytes: int, settings: Settings, on_gpu: bool
) -> MemoryEstimate:
    """Estimates the least memory of a model and its reward model, on the engine that the settings choose."""
    uses_server = uses_completions_server(settings, on_gpu)
    shape = ModelShape.of(config)

    is_dequantized = not uses_server and (config.get("quantization_config") or {}).get("dequantize")
    profile = "none" if is_dequantized else model.profile
    weight_bytes = max(model.num_parameters * bytes_per_weight(profile, settings, on_gpu), model.size_bytes)
    model_bytes = weight_bytes + (0 if on_gpu else SANDBOX_BYTES)

    tokens = max(MAX_KV_TOKENS, _promised_length(settings) + SPARE_TOKENS)
    token_bytes = shape.kv_size * (2 if on_gpu else 4)
    cache_bytes: float = tokens * token_bytes
    ceilings = settings.max_input_tokens + settings.max_output_tokens
    wanted = min(ceilings, shape.positions or ceilings)
    context = Context(min(wanted, tokens - SPARE_TOKENS), wanted, token_bytes)

    attachment_bytes = estimate_rewards([reward_file_bytes], settings, on_gpu)
    if not uses_server:
        cache_bytes += settings.prefix_cache_gb * 1e9
        return MemoryEstimate(model_bytes, attachment_bytes, cache_bytes=cache_bytes, context=context)
    slots = lora_slots(settings, config)
    adapter_bytes = 2 * shape.lora_size * slots.rank * slots.adapters if slots else 0
    state_bytes = 4 * shape.state_size * VLLM_SEQUENCES  # vLLM does not start without a state for each sequence.
    step_bytes = _activation_bytes(shape) + CUDA_GRAPH_BYTES if on_gpu else 0
    return MemoryEstimate(
        model_bytes,
        attachment_bytes,
        attention_heads=shape.attention_heads,
        kv_heads=shape.kv_heads,
        column_groups=shape.column_groups,
        cache_bytes=cache_bytes + state_bytes,
        working_bytes=adapter_bytes + step_bytes,
        context=context,
    )


def _promised_length(settings: Settings) -> int:
    """A ceiling that the operator has set always gets its memory. A default one gets it only where there is room."""
    stated = settings.model_fields_set
    return sum(getattr(settings, name) if name in stated else usual for name, usual in _USUAL_LIMITS.items())


def estimate_rewards(file_sizes: Iterable[int], settings: Settings, on_gpu: bool) -> float:
    """Estimates the memory of all the reward models on an engine, from the size of each one's weight files."""
    total = 0.0
    for size in file_sizes:
        stays_in_16_bits = on_gpu and size > MAX_FLOAT32_CLASSIFIER_BYTES
        total += size * (1.2 if stays_in_16_bits else 2)
    if total and uses_completions_server(settings, on_gpu):
        return total + PROCESS_BYTES  # They run in the predictor, which is a second process.
    return total


def estimate_adapters(file_sizes: Iterable[int], settings: Settings, on_gpu: bool) -> float:
    """Estimates the memory of all the adapters on an engine. A completions server has its slots from the start."""
    if uses_completions_server(settings, on_gpu):
        return 0.0
    sizes = [2 * size for size in file_sizes]  # Files of 16 bits may be loaded in 32.
    room = max([settings.adapter_cache_gb * 1e9, *sizes])
    return min(sum(sizes), room)


def _activation_bytes(shape: ModelShape) -> int:
    """Of the largest step: one layer's gate, up and their product beside the residual stream, and the logits."""
    mlp_width = max(*shape.mlp_widths, 4 * shape.hidden_size)
    layer_bytes = VLLM_BATCHED_TOKENS * (3 * mlp_width + 4 * shape.hidden_size) * 2
    return layer_bytes + VLLM_SEQUENCES * shape.vocab_size * 4 * LOGIT_COPIES
