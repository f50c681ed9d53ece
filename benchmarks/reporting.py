"""How benchmarks print a figure beside its target."""

import os
import platform
from pathlib import Path

from tiltyard_modeling.hardware.discovery import cpu_name


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    info = cpuinfo.read_text() if cpuinfo.exists() else ""
    features = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16") if flag in info.split()]
    return f"{cpu_name()}, {os.cpu_count()} cores ({', '.join(features)}), Python {platform.python_version()}"


def report(what: str, figure: str, target: str = "", met: bool = True) -> None:
    line = f"{what}: {figure}"
    if target:
        verdict = "met" if met else "MISSED"
        line += f"  [target {target}: {verdict}]"
    print(line, flush=True)
