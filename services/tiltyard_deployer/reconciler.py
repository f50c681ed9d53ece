"""The reconciliation loop: starts and removes services until those that run are those in the service registry."""

from functools import partial

from tiltyard.events import ServiceRemoved
from tiltyard_bus.buckets import Bucket, Mirror
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.protocols.service_registry import Service
from tiltyard_deployer.engines.pool import EnginePool
from tiltyard_deployer.supervisor import Supervisor
from tiltyard_process.tasks import Wakeup, cancel_and_wait, keep_doing, until_first_ends
from tiltyard_service import Context

RECONCILE_SECONDS = 5
"""The longest time between two passes. A change in the registry, or the end of a run, starts one at once."""
ORPHAN_CHECK_SECONDS = 60


class Reconciler:
    """Keeps one supervisor running for each desired service, and none for any other."""

    def __init__(self, context: Context, services: Bucket[Service], engines: EnginePool) -> None:
        self._context = context
        self._services = services
        self._engines = engines
        self._runtime = engines.runtime
        self._wakeup = Wakeup()
        self._desired = Mirror(services, self._wakeup.ring)
        self._supervisors: dict[str, Supervisor] = {}

    async def run(self) -> None:
        ended_runs = await EndedRuns.open(self._context.bus, self._wakeup.ring)
        try:
            await until_first_ends(
                self._desired.run(),
                ended_runs.mirror.run(),
                keep_doing("reconcile the services", partial(self._reconcile, ended_runs)),
                keep_doing("remove orphans", self._remove_orphans, pause=ORPHAN_CHECK_SECONDS),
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
        services = list(self._desired.values.values())
        ended = [service for service in services if ended_runs.seen_to_end(service)]
        released = [service for service in services if service.released and not service.given_up]
        for service in (*ended, *released, *filter(self._is_replaced_by_redo, services)):
            await self._stop_supervisor(service.key)
        for service in ended:
            await self._remove(service, ended_runs)
            await self._services.delete(service.key)
        for service in released:
            if service not in ended:
                await self._remove(service, ended_runs)
                await self._services.change(service.key, partial(service.apply_changes, given_up=True, address=None))

    def _is_replaced_by_redo(self, service: Service) -> bool:
        supervisor = self._supervisors.get(service.key)
        return supervisor is not None and supervisor.service.cause != service.cause

    async def _stop_unneeded_supervisors(self) -> None:
        """Stops the supervisors of services that are given up, or that another deployer has removed."""
        active_keys = {service.key for service in self._active_services()}
        unneeded_keys = [key for key in self._supervisors if key not in active_keys]
        for key in unneeded_keys:
            service = self._supervisors[key].service
            await self._stop_supervisor(key)
            is_gone = key not in self._desired.values or service.role == "profiler"
            if is_gone and service.engine_key not in self._active_engines():
                await self._runtime.allocator.release(service.engine_key)

    def _start_missing_supervisors(self, ended_runs: EndedRuns) -> None:
        # After a restart, the services that were serving are placed before those that were waiting.
        for service in sorted(self._active_services(), key=lambda service: (not service.announced, service.since)):
            if service.key in self._supervisors or service.released or ended_runs.seen_to_end(service):
                continue
            if service.role == "serving":
                # After a restart, not even a rollback takes the place of a service that was serving.
                self._runtime.allocator.enqueue(service.engine_key, urgent=service.urgent or service.announced)
            self._supervisors[service.key] = Supervisor(self._context, self._services, self._engines, service)

    def _active_services(self) -> list[Service]:
        return [service for service in self._desired.values.values() if not service.given_up]

    def _active_engines(self) -> set[str]:
        return {service.engine_key for service in self._active_services()}

    async def _remove_orphans(self) -> None:
        await self._desired.loaded.wait()
        await self._runtime.remove_orphans(self._active_engines)

    async def _stop_supervisor(self, key: str) -> None:
        if supervisor := self._supervisors.pop(key, None):
            await cancel_and_wait(supervisor.task)

    async def _remove(self, service: Service, ended_runs: EndedRuns) -> None:
        staying = [other for other in self._active_services() if not (other.released or ended_runs.seen_to_end(other))]
        staying += [supervisor.service for supervisor in self._supervisors.values()]
        is_last = all(other.engine_key != service.engine_key for other in staying)
        await self._engines.remove(service, with_engine=is_last)
        if service.role == "serving" or not service.given_up:
            removed = ServiceRemoved(**service.same_run(), role=service.role, name=service.name)
            await self._context.bus.emit(removed, cause=service.cause)
