"""Runs the `tiltyard` command as a user would."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT

import psutil

ROOT = Path(__file__).parents[2]
TILTYARD = str(Path(sys.executable).parent / "tiltyard")


@dataclass
class Finished:
    status: int
    out: str
    err: str


def environment(**settings):
    return os.environ | {f"TILTYARD_{name.upper()}": str(value) for name, value in settings.items()}


async def finished(*command, env=None, stdin="", cwd=None):
    process = await asyncio.create_subprocess_exec(
        *map(str, command), env=env, cwd=cwd, stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    out, err = await process.communicate(stdin.encode())
    return Finished(process.returncode, out.decode(), err.decode())


@asynccontextmanager
async def in_background(*command, env, log, cwd=None):
    """In a process group of its own, like a job in a terminal."""
    with log.open("w") as output:
        process = await asyncio.create_subprocess_exec(
            *map(str, command), env=env, cwd=cwd, stdout=output, stderr=STDOUT, start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
        print(log.read_text())  # Shown when the test fails.


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
