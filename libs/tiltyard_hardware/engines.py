"""Which engine serves on a device, and how much memory it takes for each weight."""

import shlex
import shutil

from tiltyard_settings import Settings

_16_BIT_BYTES = 2.0
_32_BIT_BYTES = 4.0
_SERVER_BYTES = {"s0": 1.0, "fp8": 1.0, "q4": 0.55}
_CPU_KERNEL_BYTES = {"s0": 1.05, "fp8": 2.0, "q4": 0.6}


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
