"""The time and the peak memory of a whole command."""

import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float


def measure_command(command: Sequence[object], root: Path) -> Measurement:
    """Time a command that writes `root/out`. Its memory is the peak of the summed resident sizes of its processes."""
    out = root / "out"
    shutil.rmtree(out, ignore_errors=True)
    os.sync()
    environment = os.environ | {"TILTYARD_CACHE_DIR": str(root / "cache")}
    peak = 0
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in processes))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.05)
        log.seek(0)
        assert out.exists(), log.read()
    return Measurement(time.monotonic() - started, peak / 1e6)
