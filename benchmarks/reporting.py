"""How benchmarks print a figure beside its target."""

import os
import platform
from pathlib import Path

from tiltyard_hardware.discovery import cpu_name


def describe_machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    features = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16") if flag in info.split()]
    return f"{cpu_name()}, {os.cpu_count()} cores ({', '.join(features)}), Python {platform.python_version()}"


def report(what: str, figure: str, target: str = "", met: bool = True) -> None:
    print(f"{what}: {figure}" + (f"  [target {target}: {'met' if met else 'MISSED'}]" if target else ""), flush=True)
