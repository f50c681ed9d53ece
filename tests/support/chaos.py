"""Services as processes that are started again when they die, and a seeded saboteur."""

import asyncio
import os
import signal
import time
from collections import Counter
from contextlib import suppress
from subprocess import STDOUT

import psutil

from tests.support.commands import TILTYARD, command_server
from tests.support.waiting import eventually


class Supervised:
    def __init__(self, name, env, log, forked):
        self.name, self._env, self._log, self._forked = name, env, log, forked
        self._task = asyncio.create_task(self._keep())

    async def _keep(self):
        while True:
            self._offset = self._log.stat().st_size if self._log.exists() else 0
            with self._log.open("a") as output:
                self._pid, self._exiting = await self._start(output)
            await asyncio.shield(self._exiting)
            await asyncio.sleep(0.3)

    async def _start(self, output):
        arguments = "run", self.name
        if self._forked and (
            started := await command_server.start(arguments, self._env, output, output, cwd=self._log.parent)
        ):
            pid, exiting, stdin = started
            stdin.close()
            return pid, exiting
        process = await asyncio.create_subprocess_exec(
            TILTYARD, *arguments, env=self._env, stdout=output, stderr=STDOUT
        )
        return process.pid, asyncio.create_task(process.wait())

    @property
    def ready(self):
        return self._log.exists() and b'"Ready"' in self._log.read_bytes()[self._offset :]

    def processes(self):
        return [psutil.Process(self._pid)]

    async def kill(self):
        self._offset = 2**62  # It is not ready until its next life says so.
        self._send(signal.SIGKILL)

    def _send(self, number):
        with suppress(ProcessLookupError):
            if not self._exiting.done():
                os.kill(self._pid, number)

    async def stop(self):
        """Its exit status after SIGTERM, or None if it took over 10 s."""
        self._task.cancel()
        self._send(signal.SIGTERM)
        with suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.shield(self._exiting), 10)
        await self.kill()
        return None


class RestartedServer:
    """One of `servers.py`, which is started again as soon as it has been killed."""

    def __init__(self, server):
        self._server = server

    def processes(self):
        main = psutil.Process(self._server.process.pid)
        return [main, *main.children(recursive=True)]

    async def kill(self):
        await asyncio.to_thread(self._server.kill)
        await asyncio.to_thread(self._server.start)


class EmbeddedNats:
    """A server that the supervisor of `tiltyard up` keeps running, in this process, on a disk that can be filled."""

    def __init__(self, folder, disk):
        self._folder, self._disk = folder, disk

    def processes(self):
        found = []
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if child.name() == "nats-server" and str(self._folder) in " ".join(child.cmdline()):
                    found.append(child)
        return found

    async def kill(self):
        for process in await eventually(self.processes):
            with suppress(psutil.NoSuchProcess):
                process.kill()

    async def fill_disk(self, seconds):
        [process, *_] = await eventually(self.processes)
        with suppress(psutil.NoSuchProcess):
            self._disk.fill(process.pid)
            try:
                await asyncio.sleep(seconds)
            finally:
                self._disk.free()


async def pause(victim, seconds):
    """A service's children run on, as they do when only their parent is stopped."""
    paused = []
    try:
        with suppress(psutil.NoSuchProcess):
            for process in victim.processes():
                process.suspend()
                paused.append(process)
        await asyncio.sleep(seconds)
    finally:
        for process in paused:
            with suppress(psutil.NoSuchProcess):
                process.resume()


class Saboteur:
    """In each round, in a shuffled order, it kills and pauses every victim once, and fills the disk of NATS once.

    A pause or a full disk lasts for `outage` seconds, while the round goes on.
    """

    def __init__(self, victims, nats, chance, gap, outage):
        self.done = Counter()
        self._faults = [(fault, *victim) for victim in [*victims, ("nats", nats)] for fault in ("kill", "pause")]
        self._faults.append(("fill", "nats", nats))
        self._chance, self._gap, self._outage = chance, gap, outage

    async def run(self, until):
        while not self.done or not until():
            async with asyncio.TaskGroup() as outages:
                for fault, name, victim in self._chance.sample(self._faults, len(self._faults)):
                    await asyncio.sleep(self._gap * self._chance.uniform(0.3, 1.7))
                    print(f"{time.strftime('%X')} {fault} {name}")
                    self.done[fault] += 1
                    if fault == "kill":
                        await victim.kill()
                    elif fault == "pause":
                        outages.create_task(pause(victim, self._outage))
                    else:
                        outages.create_task(victim.fill_disk(self._outage))
