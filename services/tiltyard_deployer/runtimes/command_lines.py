"""Builds the command lines of a service's processes: the predictor, and the completions server."""

import math
import shlex
from pathlib import Path
from typing import Any

from tiltyard_deployer.placement.gpu_selection import Placement
from tiltyard_deployer.placement.memory_estimate import PROCESS_BYTES
from tiltyard_deployer.runtimes.server_address import ServerAddress
from tiltyard_modeling.hardware.discovery import Gpu
from tiltyard_modeling.hardware.engines import lora_slots
from tiltyard_process.child import python_module
from tiltyard_process.settings import Settings

VLLM_ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}


def predictor_command(
    model: Path,
    downloads: Path | None,
    socket: int,
    server: ServerAddress | None,
    settings: Settings,
    max_length: int | None = None,
) -> list[str]:
    options = {
        "model": model,
        "downloads": downloads,
        "device": settings.device,
        "socket": socket,
        "server": server.url if server else None,
        "server-socket": server.socket if server else None,
        "kernels": "on" if settings.cpu_kernels else "off",
        "prefix-cache-gb": settings.prefix_cache_gb,
        "adapter-cache-gb": settings.adapter_cache_gb,
        "max-length": max_length,
        "queue": settings.predictor_queue,
    }
    arguments = (f"--{name}={value}" for name, value in options.items() if value is not None)
    return python_module("tiltyard_predictor", *arguments)


def server_command(
    model: Path,
    config: dict[str, Any],
    name: str,
    address: ServerAddress,
    placement: Placement,
    gpus: list[Gpu],
    settings: Settings,
) -> list[str]:
    """Builds the command of a completions server on this machine, which takes only its placement's share of a GPU."""
    device_count = len(placement.devices)
    if gpus:
        placed_gpus = [gpus[index] for index in placement.devices]
        # vLLM wants its fraction to be free once its own CUDA context is there.
        fraction = (placement.engine_bytes_per_device - PROCESS_BYTES) / min(gpu.memory for gpu in placed_gpus)
        device = ",".join(gpu.uuid for gpu in placed_gpus)
    else:
        fraction = 1
        device = "cpu"
    rounded_down = max(math.floor(fraction * 1000), 1) / 1000
    return fill_server_command(
        config,
        settings,
        address,
        model=model,
        name=name,
        device=device,
        gpus=device_count,
        max_length=placement.memory.context.length,
        fraction=f"{rounded_down:g}",
        kv_cache_bytes=int(placement.memory.cache_bytes_per_device(device_count)),
    )


def fill_server_command(
    config: dict[str, Any], settings: Settings, address: ServerAddress, **values: object
) -> list[str]:
    """Fills in TILTYARD_SERVER_COMMAND. The template is split first, so that a value is always one argument."""
    lora = "--enable-lora" if lora_slots(settings, config) else "--no-enable-lora"
    values |= {"lora": lora, "port": address.port, "listen": address.vllm_option}
    arguments = shlex.split(settings.server_command)
    return [argument.format(**values) for argument in arguments]
