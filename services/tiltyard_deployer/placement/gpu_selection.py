"""How much memory a service needs, and which devices it gets. Pure functions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tiltyard.events import ModelFacts
from tiltyard_hardware.engines import bytes_per_weight, uses_completions_server
from tiltyard_protocols.predictor import BATCH_TOKENS
from tiltyard_settings import Settings

PROCESS_BYTES = 1e9
"""Code, a CUDA context, and activations."""
USABLE = 0.95
"""The share of a GPU that is handed out. The driver and fragments take the rest."""


@dataclass(frozen=True)
class Need:
    model: float
    """The weights, and the keys and values. A completions server can spread them over several GPUs."""
    reward: float = 0.0
    heads: int = 1
    """The number of GPUs must divide it. It is 1 where the model cannot be spread."""

    @property
    def total(self) -> float:
        return self.model + PROCESS_BYTES + self.reward


@dataclass(frozen=True)
class Place:
    devices: tuple[int, ...]
    need: Need

    @property
    def engine_bytes(self) -> float:
        """On each of the devices."""
        return self.need.model / len(self.devices) + PROCESS_BYTES

    def bytes_on(self, device: int) -> float:
        return (device in self.devices) * self.engine_bytes + (device == self.devices[0]) * self.need.reward


def estimate(model: ModelFacts, config: dict[str, Any], reward_bytes: int, settings: Settings, on_gpu: bool) -> Need:
    server = uses_completions_server(settings, on_gpu)
    expanded = not server and (config.get("quantization_config") or {}).get("dequantize")
    weights = model.num_parameters * bytes_per_weight("none" if expanded else model.profile, settings, on_gpu)
    sizes = config.get("text_config") or config

    def size(*names: str, default: int = 1) -> int:
        return next((sizes[name] for name in names if isinstance(sizes.get(name), int) and sizes[name] > 0), default)

    heads = size("num_attention_heads", "n_head")
    width = size("num_key_value_heads", default=heads) * size(
        "head_dim", default=size("hidden_size", "n_embd") // heads
    )
    tokens = max(BATCH_TOKENS, settings.max_input_tokens + settings.max_output_tokens)
    cache = 2 * size("num_hidden_layers", "n_layer") * width * tokens * (2 if on_gpu else 4)
    cache += 0 if server else int(settings.prefix_cache_gb * 1e9)
    reward = reward_bytes * (1.2 if on_gpu else 2) + bool(reward_bytes and server) * PROCESS_BYTES
    return Need(max(weights, model.size_bytes) + cache, reward, heads if server else 1)


def place(need: Need, capacities: Sequence[float], taken: Iterable[Place]) -> Place | None:
    """On as few devices as could ever hold it, and on the fullest that still can, so that large gaps stay whole."""
    taken = list(taken)
    free = [room - sum(other.bytes_on(device) for other in taken) for device, room in enumerate(capacities)]
    for count in (count for count in range(1, len(capacities) + 1) if need.heads % count == 0):
        if _fit(need, count, capacities):
            return _fit(need, count, free)
    return None


def _fit(need: Need, count: int, free: Sequence[float]) -> Place | None:
    share, fullest_first = need.model / count + PROCESS_BYTES, sorted(range(len(free)), key=free.__getitem__)
    first = next((device for device in fullest_first if free[device] >= share + need.reward), None)
    others = [device for device in fullest_first if free[device] >= share and device != first][: count - 1]
    return Place((first, *others), need) if first is not None and len(others) == count - 1 else None
