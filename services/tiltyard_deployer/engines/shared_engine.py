"""One start of an engine, which runs for as long as any service is a member, or until it dies."""

import asyncio
from typing import NamedTuple

from tiltyard.errors import TransientError
from tiltyard_bus.protocols.service_registry import Service
from tiltyard_deployer.placement.allocator import WaitCallback, WaitStatus
from tiltyard_deployer.runtimes.interface import RunningService, Runtime
from tiltyard_process.progress import LogCallback
from tiltyard_process.tasks import cancel_and_wait, until_first_ends


class NeighbourCrashed(TransientError):
    """The engine's end is put down to another service on it, and counts against that one alone."""


class Member(NamedTuple):
    service: Service
    log: LogCallback
    on_wait: WaitCallback


class SharedEngine:
    def __init__(self, runtime: Runtime, founder: Service, reward_file_bytes: int) -> None:
        self.running: RunningService | None = None
        self.suspect: str | None = None
        """The key of the newcomer whose attaching broke off."""
        self.reward_file_bytes = reward_file_bytes
        """The size of the reward model of the service that starts it, for which it is given room from the start."""
        self.is_stopping = False
        self.task = asyncio.create_task(self._run(runtime, founder))
        self._members: list[Member] = []
        self._is_ready = asyncio.Event()
        self._wait_status = WaitStatus(reason=None)

    async def join(self, member: Member) -> None:
        leader = self._leader
        self._members.append(member)
        if self._wait_status.reason:
            await self._tell_of_wait([member] if self._leader is leader else self._members)

    async def leave(self, member: Member) -> None:
        was_leader = self._leader is member
        self._members.remove(member)
        if not self._members:
            self.is_stopping = True
            await cancel_and_wait(self.task)
        elif was_leader and self._wait_status.reason and not self.task.done():
            await self._tell_of_wait([self._leader] if self._leader else [])

    async def until_ready(self, service: Service) -> RunningService:
        await until_first_ends(self._is_ready.wait(), self.until_down(service))
        if self.running is None or self.task.done():
            raise TransientError(await self.until_down(service))
        return self.running

    async def until_down(self, service: Service) -> str:
        """Says how the engine ended, or raises what kept it from starting."""
        ending = await asyncio.shield(self.task)
        if self.suspect not in (None, service.key):
            raise NeighbourCrashed(f"{ending}, while another submission was being attached")
        return ending

    async def _run(self, runtime: Runtime, founder: Service) -> str:
        if founder.role == "profiler":
            runtime.allocator.allocate_replica(founder.engine_key, founder.engine)
        async with runtime.start(founder, self._log, self._report_wait, self.reward_file_bytes) as running:
            self.running = running
            self._is_ready.set()
            return await running.wait()

    @property
    def _leader(self) -> Member | None:
        """The one member that asks for room while the engine waits. A rollback's request is the strongest."""
        return max(self._members, key=lambda member: member.service.urgent, default=None)

    async def _log(self, line: str) -> None:
        for member in list(self._members):
            await member.log(line)

    async def _report_wait(self, status: WaitStatus) -> None:
        self._wait_status = status
        await self._tell_of_wait(self._members)

    async def _tell_of_wait(self, members: list[Member]) -> None:
        for member in list(members):
            status = self._wait_status
            await member.on_wait(status._replace(needs_room=status.needs_room and member is self._leader))
