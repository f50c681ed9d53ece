"""Services as processes that are started again when they die, and a seeded killer."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from subprocess import STDOUT

from tests.support.commands import TILTYARD


class Supervised:
    def __init__(self, name, env, log):
        self.name, self._env, self._log = name, env, log
        self._task = asyncio.create_task(self._keep())

    async def _keep(self):
        while True:
            self._offset = self._log.stat().st_size if self._log.exists() else 0
            with self._log.open("a") as output:
                self.process = await asyncio.create_subprocess_exec(
                    TILTYARD, "run", self.name, env=self._env, stdout=output, stderr=STDOUT
                )
            await self.process.wait()
            await asyncio.sleep(0.3)

    @property
    def ready(self):
        return self._log.exists() and b'"Ready"' in self._log.read_bytes()[self._offset :]

    def kill(self):
        self._offset = 2**62  # It is not ready until its next life says so.
        with suppress(ProcessLookupError):
            self.process.kill()

    async def stop(self):
        """Its exit status after SIGTERM, or None if it took over 10 s."""
        self._task.cancel()
        with suppress(ProcessLookupError):
            self.process.terminate()
        with suppress(TimeoutError):
            return await asyncio.wait_for(self.process.wait(), 10)
        self.kill()
        return None


class Killer:
    """It goes through all its victims in a shuffled order, again and again."""

    def __init__(self, services, servers, chance, pause):
        self.kills = Counter()
        self._victims = [(service.name, service) for service in services] + list(servers.items())
        self._servers, self._chance, self._pause = servers, chance, pause

    async def run(self, until):
        while not self.kills or not until():
            for name, victim in self._chance.sample(self._victims, len(self._victims)):
                await asyncio.sleep(self._pause * self._chance.uniform(0.3, 1.7))
                print(f"{time.strftime('%X')} killing {name}")
                self.kills[name] += 1
                if name in self._servers:
                    await asyncio.to_thread(victim.kill)
                    await asyncio.to_thread(victim.start)
                else:
                    victim.kill()
