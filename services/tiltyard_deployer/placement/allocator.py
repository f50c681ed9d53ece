"""Hands out this machine's devices. Services that find no room wait in order; a profiler's replica never does."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import psutil

from tiltyard.errors import PermanentError
from tiltyard.events import Hardware
from tiltyard_deployer.placement.gpu_selection import USABLE, Need, Place, place
from tiltyard_hardware.discovery import Gpu, cpu_name
from tiltyard_settings import Settings


class NoRoom(Exception):
    pass


class Wait(NamedTuple):
    reason: str | None
    """None when the wait is over."""
    needs_room: bool = False


Tell = Callable[[Wait], Awaitable[None]]


class Devices:
    def __init__(self, settings: Settings, gpus: list[Gpu], memory: float | None = None) -> None:
        """`memory` is what there is without GPUs, by default this machine's."""
        self.gpus = gpus
        self.places: dict[str, Place] = {}
        limit = settings.serving_memory_gb * 1e9 if settings.serving_memory_gb else None
        self._capacities = [min(gpu.memory * USABLE, limit or math.inf) for gpu in gpus]
        if gpus:  # Judges and the quantizer run on the first.
            self._capacities[0] -= settings.worker_gpu_gb * 1e9
        else:
            self._capacities = [limit or memory or psutil.virtual_memory().total]
        self._shares_this_machine = not gpus and memory is None
        self._most = settings.max_served or math.inf
        self._queue: list[str] = []
        self._blocked: str | None = None
        self._replicas: set[str] = set()
        self._returns = 0
        self._changed = asyncio.Event()

    def line_up(self, key: str) -> None:
        """Fixes its turn before its need is known."""
        if key not in self._queue and key not in self.places:
            self._queue.append(key)

    async def take(self, key: str, need: Need, tell: Tell) -> Place:
        """The place is the service's until `give_back`, so that a restart never queues."""
        self.line_up(key)
        told = None
        try:
            if place(need, self._capacities, ()) is None:
                raise PermanentError(
                    f"Serving it takes about {need.total / 1e9:.3g} GB, and the largest device has "
                    f"{max(self._capacities) / 1e9:.3g} GB for models. Submit a smaller model or profile, or have the "
                    "operator check TILTYARD_SERVING_MEMORY_GB and TILTYARD_WORKER_GPU_GB."
                )
            while not self._try(key, need):
                changed, state = self._changed, self._returns if self._queue[0] == key else -1
                if self._blocked and state != told:  # The first asks again whenever a place was not enough.
                    told = state
                    await tell(self._wait_of(key, need))
                await changed.wait()
        finally:
            self._leave_queue(key)
        if told is not None:
            await tell(Wait(None))
        return self.places[key]

    def take_beside(self, key: str, twin: str) -> None:
        """A place like the twin's, now or not at all."""
        if key not in self.places:
            if twin not in self.places or self._blocked or (found := self._find(self.places[twin].need)) is None:
                raise NoRoom
            if self._shares_this_machine and found.need.total > psutil.virtual_memory().available:
                raise NoRoom
            self.places[key] = found
            self._replicas.add(key)

    async def give_back(self, key: str) -> None:
        self._returns += self.places.pop(key, None) is not None
        self._replicas.discard(key)
        self._leave_queue(key)

    def hardware(self, key: str) -> Hardware:
        if not self.gpus:
            return Hardware(cpu=cpu_name())
        devices = self.places[key].devices if key in self.places else ()
        return Hardware(gpu_counts=Counter(self.gpus[device].name for device in devices))

    def _find(self, need: Need) -> Place | None:
        return place(need, self._capacities, self.places.values()) if len(self.places) < self._most else None

    def _try(self, key: str, need: Need) -> bool:
        if key not in self.places and self._queue[0] == key:
            if found := self._find(need):
                self.places[key] = found
            elif self._blocked != key:
                self._blocked = key
                self._notify()
        return key in self.places

    def _wait_of(self, key: str, need: Need) -> Wait:
        if ahead := self._queue.index(key):
            return Wait(f"Waiting for a place, with {ahead} ahead of it.")
        if len(self.places) >= self._most:
            reason = f"Waiting for a place: {len(self.places)} are in use, and TILTYARD_MAX_SERVED is {self._most}."
        else:
            reason = f"Waiting for {need.total / 1e9:.3g} GB of memory to be free."
        return Wait(reason, needs_room=not self._replicas)  # A profiler's replica leaves by itself.

    def _leave_queue(self, key: str) -> None:
        self._queue = [other for other in self._queue if other != key]
        self._blocked = None if self._blocked == key else self._blocked
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
