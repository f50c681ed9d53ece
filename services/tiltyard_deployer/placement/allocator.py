"""Allocates this machine's devices. Engines that do not fit wait in order; a profiler's replica never waits."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

import psutil

from tiltyard.errors import PermanentError
from tiltyard.events import Hardware
from tiltyard_deployer.placement.gpu_selection import Placement, place, with_longer_context
from tiltyard_deployer.placement.memory_estimate import MemoryEstimate
from tiltyard_modeling.hardware.discovery import Gpu, cpu_name
from tiltyard_process.settings import Settings

USABLE_GPU_FRACTION = 0.95
"""The share of a GPU that is allocated. The driver and fragments take the rest."""
ASK_AGAIN_SECONDS = 10
"""By then, the other services of an engine that yields have left it too."""


class NoCapacity(Exception):
    """A profiler's replica does not fit at the moment."""


class NeverFits(PermanentError):
    """No device could hold an engine with the reward model of the service that starts it."""


class WaitStatus(NamedTuple):
    reason: str | None
    """It is None when the wait is over."""
    needs_room: bool = False


WaitCallback = Callable[[WaitStatus], Awaitable[None]]


class DeviceAllocator:
    def __init__(self, settings: Settings, gpus: list[Gpu]) -> None:
        self.gpus = gpus
        self.placements: dict[str, Placement] = {}
        self._capacities = _device_capacities(settings, gpus)
        self._uses_local_ram = not gpus and settings.runtime == "processes"
        self._max_served = settings.max_served or math.inf
        self._queue: list[str] = []
        self._urgent_keys: set[str] = set()
        self._blocked_key: str | None = None  # The head of the queue, once it has been found not to fit.
        self._replica_keys: set[str] = set()
        self._waiting_beside_engines = 0
        self._release_count = 0
        self._changed = asyncio.Event()

    def enqueue(self, key: str, *, urgent: bool = False) -> None:
        """Fixes a service's position in the queue before its memory estimate is known.

        An urgent one goes behind the other urgent ones, and before all the rest.
        """
        if key in self.placements:
            return
        if key not in self._queue:
            self._queue.append(key)
        if urgent:
            self._urgent_keys.add(key)
            self._queue.sort(key=lambda queued: queued not in self._urgent_keys)
            if self._blocked_key != self._queue[0]:
                self._blocked_key = None
            self._wake_waiters()

    async def allocate(self, key: str, memory: MemoryEstimate, on_wait: WaitCallback) -> Placement:
        """Waits for a placement. It is the service's until `release`, so that a restart never queues."""
        self.enqueue(key)
        try:
            self._check_could_ever_fit(memory)
            reported_a_wait = await self._wait_until_placed(key, memory, on_wait)
        finally:
            self._dequeue(key)
        if reported_a_wait:
            await on_wait(WaitStatus(reason=None))
        return self.placements[key]

    def allocate_replica(self, key: str, serving_key: str) -> None:
        """Gives a profiler's replica as much memory as the serving one has, at once, or raises NoCapacity."""
        if key in self.placements:
            return
        if serving_key not in self.placements or self._blocked_key:
            raise NoCapacity
        placement = self._find_placement(self.placements[serving_key].memory)
        if placement is None:
            raise NoCapacity
        if self._uses_local_ram and placement.memory.total_bytes > psutil.virtual_memory().available:
            raise NoCapacity
        self.placements[key] = placement
        self._replica_keys.add(key)

    def resize_attachments(self, key: str, attachment_bytes: float, *, overcommit: bool = False) -> bool:
        """Changes an engine's room for reward models and adapters, or returns False if its own device lacks it."""
        old = self.placements[key]
        device = old.devices[0]
        growth = attachment_bytes - old.memory.attachment_bytes
        free = self._capacities[device] - sum(placement.bytes_on(device) for placement in self.placements.values())
        if growth > max(free, 0) and not overcommit:
            spare = max(self._capacities[device] - old.bytes_on(device), 0)
            if growth > spare:
                raise PermanentError(
                    f"Its reward model or adapter takes about {growth / 1e9:.3g} GB, and its engine leaves "
                    f"{spare / 1e9:.3g} GB of its device. Choose a smaller one, or tear down others on the engine."
                )
            return False
        self.placements[key] = Placement(old.devices, replace(old.memory, attachment_bytes=attachment_bytes))
        if growth < 0:
            self._wake_waiters()
        return True

    async def wait_beside_engine(self, take_room: Callable[[], bool], on_wait: WaitCallback) -> None:
        """Tries `take_room` after each change, and asks for room again after each release that did not free enough."""
        asked_after = None
        self._waiting_beside_engines += 1
        try:
            while not take_room():
                changed = self._changed
                if asked_after != self._release_count:
                    asked_after = self._release_count
                    reason = "Waiting for memory on its engine's device, for its reward model or adapter."
                    await on_wait(WaitStatus(reason, needs_room=not self._replica_keys))
                await changed.wait()
        finally:
            self._waiting_beside_engines -= 1
        if asked_after is not None:
            await on_wait(WaitStatus(reason=None))

    def ask_again_unless_released(self) -> None:
        """A service may have been torn down for the head of the queue, while a newcomer keeps its engine running."""

        def ask_again(releases: int) -> None:
            if releases == self._release_count:
                self._release_count += 1
                self._wake_waiters()

        if self._blocked_key or self._waiting_beside_engines:
            asyncio.get_running_loop().call_later(ASK_AGAIN_SECONDS, ask_again, self._release_count)

    async def release(self, key: str) -> None:
        if key in self.placements:
            del self.placements[key]
            self._release_count += 1
        self._replica_keys.discard(key)
        self._dequeue(key)

    def hardware(self, key: str) -> Hardware:
        if not self.gpus:
            return Hardware(cpu=cpu_name())
        devices = self.placements[key].devices if key in self.placements else ()
        return Hardware(gpu_counts=Counter(self.gpus[device].name for device in devices))

    def _check_could_ever_fit(self, memory: MemoryEstimate) -> None:
        if place(memory, self._capacities, existing=()) is None:
            raise NeverFits(
                f"Serving it takes about {memory.total_bytes / 1e9:.3g} GB, and the largest device has "
                f"{max(self._capacities) / 1e9:.3g} GB for models. Submit a smaller model or profile, or have the "
                "operator check TILTYARD_SERVING_MEMORY_GB and TILTYARD_WORKER_GPU_GB."
            )

    async def _wait_until_placed(self, key: str, memory: MemoryEstimate, on_wait: WaitCallback) -> bool:
        """Waits in the queue, and returns whether `on_wait` was called.

        A service reports its wait once. At the head of the queue it reports again, and then after each release that did
        not free enough.
        """
        has_reported = False
        releases_at_last_report = None
        while not self._try_to_place(key, memory):
            changed = self._changed  # Taken before the report, so that a change during it is not missed.
            releases = self._release_count if self._queue[0] == key else None
            if self._blocked_key and (not has_reported or releases != releases_at_last_report):
                has_reported = True
                releases_at_last_report = releases
                await on_wait(self._wait_status(key, memory))
            await changed.wait()
        return has_reported

    def _find_placement(self, memory: MemoryEstimate) -> Placement | None:
        if len(self.placements) >= self._max_served:
            return None
        return place(memory, self._capacities, self.placements.values())

    def _try_to_place(self, key: str, memory: MemoryEstimate) -> bool:
        if key not in self.placements and self._queue[0] == key:
            if placement := self._find_placement(memory):
                self.placements[key] = with_longer_context(placement, self._capacities, self.placements.values())
            elif self._blocked_key != key:
                self._blocked_key = key
                self._wake_waiters()
        return key in self.placements

    def _wait_status(self, key: str, memory: MemoryEstimate) -> WaitStatus:
        if ahead := self._queue.index(key):
            return WaitStatus(f"Waiting for a place, with {ahead} ahead of it.")
        in_use = len(self.placements)
        if in_use >= self._max_served:
            reason = f"Waiting for a place: {in_use} are in use, and TILTYARD_MAX_SERVED is {self._max_served}."
        else:
            reason = f"Waiting for {memory.total_bytes / 1e9:.3g} GB of memory to be free."
        return WaitStatus(reason, needs_room=not self._replica_keys)  # A profiler's replica leaves by itself.

    def _dequeue(self, key: str) -> None:
        self._queue = [other for other in self._queue if other != key]
        self._urgent_keys.discard(key)
        if self._blocked_key == key:
            self._blocked_key = None
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _device_capacities(settings: Settings, gpus: list[Gpu]) -> list[float]:
    """Works out the bytes that each device has for models. Without GPUs, the host is the only device."""
    if settings.runtime == "kserve":  # Its scheduler looks after memory, so only the engines are counted.
        return [math.inf]
    limit = settings.serving_memory_gb * 1e9 if settings.serving_memory_gb else None
    if not gpus:
        return [limit or psutil.virtual_memory().total]
    capacities = [min(gpu.memory * USABLE_GPU_FRACTION, limit or math.inf) for gpu in gpus]
    capacities[0] -= settings.worker_gpu_gb * 1e9  # Judges and the quantizer run on the first GPU.
    return capacities
