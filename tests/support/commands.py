"""Runs the `tiltyard` command as a user would."""

import asyncio
import os
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT
from unittest.mock import patch

import psutil

from tiltyard_process.environment import python_module
from tiltyard_process.fork_client import ForkServer, can_fork

ROOT = Path(__file__).parents[2]
TILTYARD = str(Path(sys.executable).parent / "tiltyard")
FORKED_COMMAND = "tests.support.forked_command"
READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "TERM", "COLUMNS", "NO_COLOR", "FORCE_COLOR")
"""Python or rich reads these variables as it starts, which is too early for a forked command."""


class CommandServer(ForkServer):
    """Forks `tiltyard` commands. Their imports take a second or more, and the tests run hundreds."""

    def _start(self):
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
        with patch.dict(os.environ, PYTHONPATH=path):
            return super()._start()

    def __enter__(self):
        self._variables = _read_at_start(os.environ)

    def __exit__(self, *_):
        self.close()

    async def start(self, arguments, env, out, err, cwd=None):
        """Its id, a task for its status, and its input. None if it needs a Python of its own."""
        if not can_fork() or _read_at_start(env) != self._variables:
            return None
        command = python_module(FORKED_COMMAND, *map(str, [cwd or ".", *arguments]))
        reading, writing = os.pipe()
        with os.fdopen(reading, "rb"):
            descriptors = {0: reading, 1: out.fileno(), 2: err.fileno()}
            pid, exiting = await super().start("tests.support.command_imports", command, env, descriptors)
        return pid, exiting, os.fdopen(writing, "wb", buffering=0)


def _read_at_start(variables):
    return {name: value for name, value in variables.items() if name.startswith(READ_AT_START)}


command_server = CommandServer()


@dataclass
class Finished:
    status: int
    out: str
    err: str


def environment(**settings):
    return os.environ | {f"TILTYARD_{name.upper()}": str(value) for name, value in settings.items()}


async def finished(*command, env=None, stdin="", cwd=None):
    if command[0] == TILTYARD and (result := await _finished_forked(command[1:], env or os.environ, stdin, cwd)):
        return result
    process = await asyncio.create_subprocess_exec(
        *map(str, command), env=env, cwd=cwd, stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    out, err = await process.communicate(stdin.encode())
    return Finished(process.returncode, out.decode(), err.decode())


async def _finished_forked(arguments, env, stdin, cwd):
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        started = await command_server.start(arguments, env, out, err, cwd)
        if started is None:
            return None
        _, exiting, pipe = started
        with pipe, suppress(BrokenPipeError):
            pipe.write(stdin.encode())
        status = await exiting
        out.seek(0)
        err.seek(0)
        return Finished(status, out.read().decode(), err.read().decode())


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
