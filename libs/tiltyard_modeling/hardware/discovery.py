"""Finds this machine's GPUs and CPU, without importing torch."""

import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tiltyard_process.settings import Settings


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    memory: float
    """The total, in bytes."""


def find_gpus(settings: Settings) -> list[Gpu]:
    """Lists the GPUs that this process may use, in the order in which CUDA shows them to it."""
    if settings.device == "cpu" or not shutil.which("nvidia-smi"):
        return []
    listing = _ask_driver("index,uuid,name,memory.total")
    rows = re.findall(r"^(\d+), (\S+), (.+), (\d+)\s*$", listing, re.MULTILINE)
    gpus = {index: Gpu(uuid, name, int(mebibytes) * 2**20) for index, uuid, name, mebibytes in rows}
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return list(gpus.values())
    ids = [entry.strip() for entry in visible.split(",") if entry.strip()]
    return [gpu for gpu_id in ids for index, gpu in gpus.items() if gpu_id == index or gpu.uuid.startswith(gpu_id)]


def find_driver_version() -> str | None:
    version = re.match(r"\d+(\.\d+)+", _ask_driver("driver_version"))
    return version[0] if version else None


def _ask_driver(fields: str) -> str:
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    return subprocess.run(query, capture_output=True, text=True, check=False, timeout=30).stdout


def cpu_name() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()
