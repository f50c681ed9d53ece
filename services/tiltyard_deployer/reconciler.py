"""The loop that makes what runs equal to what is wanted."""

import asyncio
from functools import partial

from tiltyard.events import ServiceRemoved
from tiltyard_bus.buckets import Bucket, Mirror
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_deployer.runtimes.interface import Runtime
from tiltyard_deployer.supervisor import Keeper
from tiltyard_protocols.service_registry import Service
from tiltyard_service import Context
from tiltyard_tasks import Wakeup, cancel_and_wait, keep_doing, until_first_ends


class Fleet:
    def __init__(self, context: Context, services: Bucket[Service], runtime: Runtime) -> None:
        self._context = context
        self._services = services
        self._runtime = runtime
        self._wakeup = Wakeup()
        self._wanted = Mirror(services, self._wakeup.ring)
        self._keepers: dict[str, asyncio.Task[None]] = {}
        self._causes: dict[str, str] = {}

    async def run(self) -> None:
        ended = await EndedRuns.open(self._context.bus, self._wakeup.ring)
        try:
            reconcile = keep_doing("reconcile the services", lambda: self._reconcile(ended))
            tidy = keep_doing("remove orphans", self._remove_orphans, pause=60)
            await until_first_ends(self._wanted.run(), ended.mirror.run(), reconcile, tidy)
        finally:
            await cancel_and_wait(*self._keepers.values())

    async def _reconcile(self, ended: EndedRuns) -> None:
        await self._wanted.loaded.wait()
        await ended.mirror.loaded.wait()
        # Removals come first, so that a redeploy never needs memory for two copies.
        for service in list(self._wanted.values.values()):
            if ended.seen_to_end(service):
                await self._remove(service)
                await self._services.delete(service.key)
            elif service.released and not service.given_up:
                await self._remove(service)
                await self._services.change(service.key, partial(service.amending, given_up=True, address=None))
            elif self._causes.get(service.key, service.cause) != service.cause:  # A redo has replaced it.
                await self._stop(service.key)
        for key in [
            key for key in self._keepers if key not in self._wanted.values or self._wanted.values[key].given_up
        ]:
            await self._stop(key)  # Another deployer may have removed it.
            if key not in self._wanted.values or key.endswith(".profiler"):
                await self._runtime.devices.give_back(key)
        # After a restart, those that were serving take their places before those that waited.
        for key, service in sorted(
            self._wanted.values.items(), key=lambda item: (not item[1].announced, item[1].since)
        ):
            if key not in self._keepers and not (service.given_up or service.released or ended.seen_to_end(service)):
                if service.role == "serving":
                    self._runtime.devices.line_up(key)
                self._causes[key] = service.cause
                self._keepers[key] = asyncio.create_task(
                    Keeper(self._context, self._services, self._runtime, service).run()
                )
        await self._wakeup.wait(at_most=5)

    async def _remove_orphans(self) -> None:
        await self._wanted.loaded.wait()
        await self._runtime.remove_orphans(lambda: {key for key, s in self._wanted.values.items() if not s.given_up})

    async def _stop(self, key: str) -> None:
        self._causes.pop(key, None)
        if keeper := self._keepers.pop(key, None):
            await cancel_and_wait(keeper)

    async def _remove(self, service: Service) -> None:
        await self._stop(service.key)
        await self._runtime.clear(service)
        if service.role == "serving" or not service.given_up:
            removed = ServiceRemoved(**service.same_run(), role=service.role, name=service.name)
            await self._context.bus.emit(removed, cause=service.cause)
