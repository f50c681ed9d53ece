"""Which engine serves on a device, and how much memory it takes for each weight."""

import shlex
import shutil

from tiltyard_settings import Settings


def uses_completions_server(settings: Settings, on_gpu: bool) -> bool:
    """Whether a completions server generates, and not the predictor's own torch engine."""
    if settings.engine == "auto":
        return on_gpu and shutil.which(shlex.split(settings.server_command)[0]) is not None
    return settings.engine == "server"


def bytes_per_weight(profile: str, settings: Settings, on_gpu: bool) -> float:
    if uses_completions_server(settings, on_gpu):
        return {"s0": 1.0, "fp8": 1.0, "q4": 0.55}.get(profile, 2.0)
    if on_gpu:
        return 2.0
    return {"s0": 1.05, "fp8": 2.0, "q4": 0.6}.get(profile, 4.0) if settings.cpu_kernels else 4.0
