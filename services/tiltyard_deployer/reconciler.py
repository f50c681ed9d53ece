"""The reconciliation loop: starts and removes services until those that run are those in the service registry."""

import asyncio
from functools import partial
from typing import NamedTuple

from tiltyard.events import ServiceRemoved
from tiltyard_bus.buckets import Bucket, Mirror
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_deployer.runtimes.interface import Runtime
from tiltyard_deployer.supervisor import Supervisor
from tiltyard_protocols.service_registry import Service
from tiltyard_service import Context
from tiltyard_tasks import Wakeup, cancel_and_wait, keep_doing, until_first_ends

RECONCILE_SECONDS = 5
"""The longest time between two passes. A change in the registry, or the end of a run, starts one at once."""
ORPHAN_SWEEP_SECONDS = 60


class _RunningSupervisor(NamedTuple):
    task: asyncio.Task[None]
    cause: str
    """The id of the event that asked for the service. A redo puts another in the registry."""


class Reconciler:
    """Keeps one supervisor running for each desired service, and none for any other."""

    def __init__(self, context: Context, services: Bucket[Service], runtime: Runtime) -> None:
        self._context = context
        self._services = services
        self._runtime = runtime
        self._wakeup = Wakeup()
        self._desired = Mirror(services, self._wakeup.ring)
        self._supervisors: dict[str, _RunningSupervisor] = {}

    async def run(self) -> None:
        ended_runs = await EndedRuns.open(self._context.bus, self._wakeup.ring)
        try:
            await until_first_ends(
                self._desired.run(),
                ended_runs.mirror.run(),
                keep_doing("reconcile the services", partial(self._reconcile, ended_runs)),
                keep_doing("remove orphans", self._remove_orphans, pause=ORPHAN_SWEEP_SECONDS),
            )
        finally:
            await cancel_and_wait(*(supervisor.task for supervisor in self._supervisors.values()))

    async def _reconcile(self, ended_runs: EndedRuns) -> None:
        await self._desired.loaded.wait()
        await ended_runs.mirror.loaded.wait()
        # Removals come first, so that a redeploy never needs memory for two copies.
        await self._remove_obsolete_services(ended_runs)
        await self._stop_unneeded_supervisors()
        self._start_missing_supervisors(ended_runs)
        await self._wakeup.wait(at_most=RECONCILE_SECONDS)

    async def _remove_obsolete_services(self, ended_runs: EndedRuns) -> None:
        for service in list(self._desired.values.values()):
            if ended_runs.seen_to_end(service):
                await self._remove(service)
                await self._services.delete(service.key)
            elif service.released and not service.given_up:
                await self._remove(service)
                await self._services.change(service.key, partial(service.apply_changes, given_up=True, address=None))
            elif self._is_replaced_by_redo(service):
                await self._stop_supervisor(service.key)

    def _is_replaced_by_redo(self, service: Service) -> bool:
        supervisor = self._supervisors.get(service.key)
        return supervisor is not None and supervisor.cause != service.cause

    async def _stop_unneeded_supervisors(self) -> None:
        """Stops the supervisors of services that are given up, or that another deployer has removed."""
        active_keys = self._active_keys()
        unneeded_keys = [key for key in self._supervisors if key not in active_keys]
        for key in unneeded_keys:
            await self._stop_supervisor(key)
            if key not in self._desired.values or key.endswith(".profiler"):
                await self._runtime.allocator.release(key)

    def _start_missing_supervisors(self, ended_runs: EndedRuns) -> None:
        for key in sorted(self._desired.values, key=self._start_order):
            service = self._desired.values[key]
            if key in self._supervisors or service.given_up or service.released or ended_runs.seen_to_end(service):
                continue
            if service.role == "serving":
                # After a restart, not even a rollback takes the place of a service that was serving.
                self._runtime.allocator.enqueue(key, urgent=service.urgent or service.announced)
            supervisor = Supervisor(self._context, self._services, self._runtime, service)
            self._supervisors[key] = _RunningSupervisor(asyncio.create_task(supervisor.run()), service.cause)

    def _start_order(self, key: str) -> tuple[bool, float]:
        """After a restart, the services that were serving are placed before those that were waiting."""
        service = self._desired.values[key]
        return not service.announced, service.since

    def _active_keys(self) -> set[str]:
        return {key for key, service in self._desired.values.items() if not service.given_up}

    async def _remove_orphans(self) -> None:
        await self._desired.loaded.wait()
        await self._runtime.remove_orphans(self._active_keys)

    async def _stop_supervisor(self, key: str) -> None:
        if supervisor := self._supervisors.pop(key, None):
            await cancel_and_wait(supervisor.task)

    async def _remove(self, service: Service) -> None:
        await self._stop_supervisor(service.key)
        await self._runtime.remove(service)
        if service.role == "serving" or not service.given_up:
            removed = ServiceRemoved(**service.same_run(), role=service.role, name=service.name)
            await self._context.bus.emit(removed, cause=service.cause)
