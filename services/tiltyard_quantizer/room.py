"""Whether there is room for a model: on disk while it is built, and on the device that will serve it."""

import shutil
import subprocess
from pathlib import Path

import psutil

from tiltyard.errors import PermanentError
from tiltyard_hub.cache import require_disk, trim_cache
from tiltyard_quantizer.source import Source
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


def require_fit(num_parameters: int, settings: Settings) -> None:
    """The predictor expands weights to 16 bits on a GPU and 32 on a CPU, whatever the profile."""
    gpu = _gpu_memory() if settings.device != "cpu" else None
    on_gpu = gpu is not None or settings.device == "cuda"
    local = gpu if on_gpu else psutil.virtual_memory().total
    if (memory := settings.serving_memory_gb * 1e9 if settings.serving_memory_gb else local) is None:
        return  # The GPU is on another machine, and its size has not been given.
    if (needed := num_parameters * (2 if on_gpu else 4) * OVERHEAD) > memory:
        raise PermanentError(
            f"Serving {num_parameters:,} parameters on a {'GPU' if on_gpu else 'CPU'} takes about "
            f"{needed / 1e9:.3g} GB, and there are {memory / 1e9:.3g} GB. "
            "Submit a smaller model, or correct TILTYARD_SERVING_MEMORY_GB."
        )


def _gpu_memory() -> float | None:
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    first = subprocess.run(query, capture_output=True, text=True, check=False, timeout=30).stdout.partition("\n")[0]
    return int(first) * 2**20 if first.strip().isdigit() else None
