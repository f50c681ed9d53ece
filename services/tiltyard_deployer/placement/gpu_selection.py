"""Chooses a service's GPUs: among this machine's devices, or from the GPU table for KServe. Pure functions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tiltyard.errors import PermanentError
from tiltyard.states import ModelFacts
from tiltyard_deployer.placement.memory_estimate import MemoryEstimate, estimate_memory
from tiltyard_process.settings import Settings

POD_GPU_FRACTION = 0.9
"""The share of each of its GPUs that a KServe pod counts on."""
LONG_CONTEXT_SHARE = 0.1
"""Of the memory that an engine leaves free, it may take this share for a longer context."""


@dataclass(frozen=True)
class Placement:
    """The devices that a service runs on. Its reward model is on the first of them."""

    devices: tuple[int, ...]
    memory: MemoryEstimate

    @property
    def engine_bytes_per_device(self) -> float:
        return self.memory.engine_bytes_per_device(len(self.devices))

    def bytes_on(self, device: int) -> float:
        if device == self.devices[0]:
            return self.engine_bytes_per_device + self.memory.attachment_bytes
        return self.engine_bytes_per_device if device in self.devices else 0.0


def place(memory: MemoryEstimate, capacities: Sequence[float], existing: Iterable[Placement]) -> Placement | None:
    """Places a service on this machine, or returns None if it does not fit beside the existing ones.

    It gets as few devices as could ever hold it, and the fullest that still can, so that large gaps stay whole.
    """
    existing = list(existing)
    free_bytes = [
        capacity - sum(other.bytes_on(device) for other in existing) for device, capacity in enumerate(capacities)
    ]
    device_count = fewest_devices(memory, capacities)
    return _best_fit(memory, device_count, free_bytes) if device_count else None


def with_longer_context(placement: Placement, capacities: Sequence[float], existing: Iterable[Placement]) -> Placement:
    placed = [placement, *existing]
    free = min(capacities[device] - sum(one.bytes_on(device) for one in placed) for device in placement.devices)
    return Placement(placement.devices, placement.memory.lengthened(free * LONG_CONTEXT_SHARE, len(placement.devices)))


def fewest_devices(memory: MemoryEstimate, capacities: Sequence[float]) -> int | None:
    """The smallest number of these devices that holds the service, and that the model can be cut for."""
    counts = range(1, len(capacities) + 1)
    return next((n for n in counts if memory.can_spread_over(n) and _best_fit(memory, n, capacities)), None)


def _best_fit(memory: MemoryEstimate, device_count: int, free_bytes: Sequence[float]) -> Placement | None:
    engine_bytes = memory.engine_bytes_per_device(device_count)
    fullest_first = sorted(range(len(free_bytes)), key=lambda device: free_bytes[device])
    fit_engine = [device for device in fullest_first if free_bytes[device] >= engine_bytes]
    fit_reward_too = [device for device in fit_engine if free_bytes[device] >= engine_bytes + memory.attachment_bytes]
    if not fit_reward_too or len(fit_engine) < device_count:
        return None
    first = fit_reward_too[0]
    others = [device for device in fit_engine if device != first]
    return Placement((first, *others[: device_count - 1]), memory)


@dataclass(frozen=True)
class PodGpus:
    gpu: str
    count: int
    cache_bytes: float
    """The KV cache on each GPU. The pod shares them with nobody, so the cache gets all that is known to be left."""
    max_length: int


def choose_gpus(model: ModelFacts, config: dict[str, Any], settings: Settings) -> PodGpus:
    """Chooses the GPUs of a KServe pod, from the first row of the GPU table that holds the model."""
    vllm_settings = settings.model_copy(update={"engine": "server"})
    memory = estimate_memory(model, config, 0, vllm_settings, on_gpu=True)
    for row in settings.gpu_table:
        capacity = row.memory_gb * 1e9 * POD_GPU_FRACTION
        takes_profile = not row.profiles or model.profile in row.profiles
        if takes_profile and (count := fewest_devices(memory, [capacity] * row.count)):
            if memory.can_spread_over(row.count):  # The operator may want more than the fewest, for speed.
                count = row.count
            # A row for any GPU only guesses at the memory.
            spare_bytes = capacity - memory.engine_bytes_per_device(count) if row.gpu else 0
            max_length = memory.lengthened(spare_bytes, count).context.length
            return PodGpus(row.gpu, count, memory.cache_bytes_per_device(count) + spare_bytes, max_length)
    raise PermanentError(
        f"Serving it takes about {memory.total_bytes / 1e9:.3g} GB, and no row of TILTYARD_GPU_TABLE holds that in the "
        f"profile {model.profile} on a number of GPUs that its heads and widths can be cut for. "
        "Submit a smaller model or profile, or add a row."
    )
