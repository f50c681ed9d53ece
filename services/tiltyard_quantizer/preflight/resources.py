"""Checks that a model fits: on disk while it is built, and in the memory of the device that will serve it."""

from pathlib import Path

import psutil

from tiltyard.errors import PermanentError
from tiltyard_artifacts.hub.cache import require_disk, trim_cache
from tiltyard_modeling.hardware.discovery import find_gpus
from tiltyard_modeling.hardware.engines import bytes_per_weight, uses_completions_server
from tiltyard_process.settings import Settings
from tiltyard_quantizer.source.repository import SourceFile

SERVING_OVERHEAD = 1.1
"""Serving takes this multiple of the weights' size, to allow for the key-value cache and activations."""


def ensure_disk_space(files: list[SourceFile], folder: Path, bytes_to_write: int, settings: Settings) -> None:
    """Trim the cache, then require space for the downloads and for the output. The two may share a disk."""
    bytes_to_download = sum(file.missing_bytes() for file in files)
    trim_cache(settings, incoming=bytes_to_download)
    if bytes_to_download and folder.stat().st_dev != settings.cache_dir.stat().st_dev:
        require_disk(settings.cache_dir, bytes_to_download, settings)
        require_disk(folder, bytes_to_write, settings)
    else:
        require_disk(folder, bytes_to_download + bytes_to_write, settings)


def will_use_server(settings: Settings) -> bool:
    if settings.runtime == "kserve":
        return True
    return uses_completions_server(settings, on_gpu=settings.device == "cuda" or bool(find_gpus(settings)))


def require_serving_memory(num_parameters: int, settings: Settings, profile: str = "none") -> None:
    """Refuse a model that is plainly too large, before any large download. The deployer's estimate is the finer one."""
    if settings.runtime == "kserve":
        largest_gb = max(row.memory_gb * row.count for row in settings.gpu_table)
        settings = settings.model_copy(update={"device": "cuda", "engine": "server", "serving_memory_gb": largest_gb})
    memories = [gpu.memory for gpu in find_gpus(settings)]
    on_gpu = bool(memories) or settings.device == "cuda"
    if settings.serving_memory_gb:
        memories = [settings.serving_memory_gb * 1e9] * max(len(memories), 1)
    elif not on_gpu:
        memories = [psutil.virtual_memory().total]
    if not memories:
        return  # The GPU is on another machine, and its size has not been given.
    available = sum(memories) if uses_completions_server(settings, on_gpu) else max(memories)
    needed = num_parameters * bytes_per_weight(profile, settings, on_gpu) * SERVING_OVERHEAD
    if needed > available:
        raise PermanentError(
            f"Serving {num_parameters:,} parameters on a {'GPU' if on_gpu else 'CPU'} takes about "
            f"{needed / 1e9:.3g} GB, and there are {available / 1e9:.3g} GB. "
            "Submit a smaller model, or correct TILTYARD_SERVING_MEMORY_GB."
        )
