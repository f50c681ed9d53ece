"""The loop that makes what runs equal to what is wanted."""

import asyncio

from tiltyard.events import ServiceRemoved
from tiltyard_bus.buckets import Bucket, Mirror
from tiltyard_bus.registry import Service
from tiltyard_bus.runs import EndedRuns
from tiltyard_deployer.keeper import Keeper
from tiltyard_deployer.processes import ProcessRuntime
from tiltyard_service import Context
from tiltyard_tasks import Wakeup, cancel_and_wait, keep_doing, until_first_ends


class Fleet:
    def __init__(self, context: Context, services: Bucket[Service], runtime: ProcessRuntime) -> None:
        self._context = context
        self._services = services
        self._runtime = runtime
        self._wakeup = Wakeup()
        self._wanted = Mirror(services, self._wakeup.ring)
        self._keepers: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        ended = await EndedRuns.open(self._context.bus, self._wakeup.ring)
        try:
            reconcile = keep_doing("reconcile the services", lambda: self._reconcile(ended))
            await until_first_ends(self._wanted.run(), ended.mirror.run(), reconcile)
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
                await self._services.put(service.key, service.model_copy(update={"given_up": True, "address": None}))
        for key, service in self._wanted.values.items():
            if key not in self._keepers and not (service.given_up or service.released or ended.seen_to_end(service)):
                self._keepers[key] = asyncio.create_task(
                    Keeper(self._context, self._services, self._runtime, service).run()
                )
        await self._wakeup.wait(at_most=5)

    async def _remove(self, service: Service) -> None:
        if keeper := self._keepers.pop(service.key, None):
            await cancel_and_wait(keeper)
        await self._runtime.clear(service)
        if service.role == "serving" or not service.given_up:
            removed = ServiceRemoved(**service.same_run(), role=service.role, name=service.name)
            await self._context.bus.emit(removed, cause=service.cause)
