"""Hands out this machine's devices. Services that find no room wait in order; a profiler's replica never does."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable

import psutil

from tiltyard.errors import PermanentError
from tiltyard.events import Hardware
from tiltyard_deployer.packing import USABLE, Need, Place, place
from tiltyard_service.hardware import Gpu, cpu_name
from tiltyard_settings import Settings


class NoRoom(Exception):
    pass


class Devices:
    def __init__(self, settings: Settings, gpus: list[Gpu]) -> None:
        self.gpus = gpus
        self.places: dict[str, Place] = {}
        limit = settings.serving_memory_gb * 1e9 if settings.serving_memory_gb else math.inf
        self._capacities = [min(gpu.memory * USABLE, limit) for gpu in gpus] or [limit]
        if gpus:  # Judges and the quantizer run on the first.
            self._capacities[0] -= settings.worker_gpu_gb * 1e9
        self._waiting: list[str] = []
        self._changed = asyncio.Condition()

    async def take(self, key: str, need: Need, say: Callable[[str], Awaitable[None]]) -> Place:
        """The place is the service's until `give_back`, so that a restart never queues."""
        if place(need, self._capacities, ()) is None:
            raise PermanentError(
                f"Serving it takes about {need.total / 1e9:.3g} GB, and the largest device has "
                f"{max(self._capacities) / 1e9:.3g} GB for models. Submit a smaller model or profile, or have the "
                "operator check TILTYARD_SERVING_MEMORY_GB and TILTYARD_WORKER_GPU_GB."
            )
        self._waiting.append(key)
        try:
            if not self._try(key, need):
                ahead = self._waiting.index(key)
                await say(f"Waiting for {need.total / 1e9:.3g} GB of memory to be free, with {ahead} ahead of it.")
                async with self._changed:
                    await self._changed.wait_for(lambda: self._try(key, need))
        finally:
            self._waiting.remove(key)
            await self._notify()
        return self.places[key]

    def take_beside(self, key: str, twin: str) -> None:
        """A place like the twin's, now or not at all."""
        if key not in self.places:
            if twin not in self.places or self._waiting:
                raise NoRoom
            need = self.places[twin].need
            found = place(need, self._capacities, self.places.values())
            if found is None or (not self.gpus and need.total > psutil.virtual_memory().available):
                raise NoRoom
            self.places[key] = found

    async def give_back(self, key: str) -> None:
        self.places.pop(key, None)
        await self._notify()

    def hardware(self, key: str) -> Hardware:
        if not self.gpus:
            return Hardware(cpu=cpu_name())
        devices = self.places[key].devices if key in self.places else ()
        return Hardware(gpu_counts=Counter(self.gpus[device].name for device in devices))

    def _try(self, key: str, need: Need) -> bool:
        first = key not in self.places and self._waiting[0] == key
        if first and (found := place(need, self._capacities, self.places.values())):
            self.places[key] = found
        return key in self.places

    async def _notify(self) -> None:
        async with self._changed:
            self._changed.notify_all()
