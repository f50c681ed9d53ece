"""Whether there is room for a model: on disk while it is built, and on the device that will serve it."""

from pathlib import Path

import psutil

from tiltyard.errors import PermanentError
from tiltyard_hardware.discovery import find_gpus
from tiltyard_hardware.engines import bytes_per_weight, uses_completions_server
from tiltyard_hub.cache import require_disk, trim_cache
from tiltyard_quantizer.source.repository import Source
from tiltyard_settings import Settings

OVERHEAD = 1.1
"""For the key-value cache and activations."""


def make_room(source: Source, folder: Path, to_write: int, settings: Settings) -> None:
    """For the downloads, and for `to_write` bytes in `folder`, which may be on the same disk."""
    downloads = sum(snapshot.missing_bytes(name) for snapshot, name in source.large)
    trim_cache(settings, incoming=downloads)
    if downloads and folder.stat().st_dev != settings.cache_dir.stat().st_dev:
        require_disk(settings.cache_dir, downloads, settings)
        downloads = 0
    require_disk(folder, downloads + to_write, settings)


def require_fit(num_parameters: int, settings: Settings, profile: str = "none") -> None:
    """A rough check before any large download. The deployer's estimate is the finer one."""
    if settings.runtime == "kserve":
        most = max(row.memory_gb * row.count for row in settings.gpu_table)
        settings = settings.model_copy(update={"device": "cuda", "engine": "server", "serving_memory_gb": most})
    devices = [gpu.memory for gpu in find_gpus(settings)]
    on_gpu = bool(devices) or settings.device == "cuda"
    if settings.serving_memory_gb:
        devices = [settings.serving_memory_gb * 1e9] * max(len(devices), 1)
    elif not on_gpu:
        devices = [psutil.virtual_memory().total]
    if not devices:
        return  # The GPU is on another machine, and its size has not been given.
    memory = sum(devices) if uses_completions_server(settings, on_gpu) else max(devices)
    if (needed := num_parameters * bytes_per_weight(profile, settings, on_gpu) * OVERHEAD) > memory:
        raise PermanentError(
            f"Serving {num_parameters:,} parameters on a {'GPU' if on_gpu else 'CPU'} takes about "
            f"{needed / 1e9:.3g} GB, and there are {memory / 1e9:.3g} GB. "
            "Submit a smaller model, or correct TILTYARD_SERVING_MEMORY_GB."
        )
