"""The commands of a service's processes."""

import math
import shlex
from pathlib import Path
from typing import Any

from tiltyard_deployer.placement.gpu_selection import Place
from tiltyard_hardware.discovery import Gpu
from tiltyard_process.child import python_module
from tiltyard_settings import Settings


def predictor_command(
    model: Path, reward: Path | None, socket: int, server: str | None, settings: Settings
) -> list[str]:
    options = {
        "model": model,
        "reward": reward,
        "device": settings.device,
        "socket": socket,
        "server": server,
        "kernels": "on" if settings.cpu_kernels else "off",
        "prefix-cache-gb": settings.prefix_cache_gb,
        "queue": settings.predictor_queue,
    }
    arguments = (f"--{name}={value}" for name, value in options.items() if value is not None)
    return python_module("tiltyard_predictor", *arguments)


def server_command(
    model: Path, config: dict[str, Any], name: str, port: int, place: Place, gpus: list[Gpu], settings: Settings
) -> list[str]:
    share = place.engine_bytes / min(gpus[device].memory for device in place.devices) if gpus else 1
    device = ",".join(gpus[device].uuid for device in place.devices) if gpus else "cpu"
    values = {"model": model, "name": name, "port": port, "device": device, "gpus": len(place.devices)}
    return fill_server_command(config, settings, fraction=f"{math.floor(share * 1000) / 1000:g}", **values)


def fill_server_command(config: dict[str, Any], settings: Settings, **values: object) -> list[str]:
    """The template is split before it is filled, so that a value is always one argument."""
    sizes, longest = config.get("text_config") or config, settings.max_input_tokens + settings.max_output_tokens
    length = min(longest, sizes.get("max_position_embeddings") or sizes.get("n_positions") or longest)
    return [argument.format(max_length=length, **values) for argument in shlex.split(settings.server_command)]
