"""Keeps one service running: announces it once, restarts it when it dies, and gives up when it keeps dying."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import structlog

from tiltyard.errors import PermanentError, TransientError, one_line
from tiltyard.events import EventData, ServiceReady, ServiceWaiting, StageFailed, StageProgress
from tiltyard.records import Level, Stage
from tiltyard.retrying import RetryPolicy
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.heartbeats import send_heartbeat
from tiltyard_deployer.placement.allocator import NoRoom, Wait
from tiltyard_deployer.runtimes.interface import Runtime
from tiltyard_metrics import RESTARTS
from tiltyard_protocols.service_registry import Service, with_log_lines
from tiltyard_service import Context
from tiltyard_tasks import keep_doing, until_first_ends

CRASH_WINDOW = 600.0


class Keeper:
    def __init__(self, context: Context, services: Bucket[Service], runtime: Runtime, service: Service) -> None:
        self._context = context
        self._services = services
        self._runtime = runtime
        self._service = service

    async def run(self) -> None:
        with structlog.contextvars.bound_contextvars(submission_id=self._service.submission_id):
            await until_first_ends(self._keep(), keep_doing("send a heartbeat", self._beat, pause=1))

    async def _beat(self) -> None:
        if not self._service.announced:
            await send_heartbeat(self._context.bus, self._service.submission_id, self._stage)

    async def _keep(self) -> None:
        try:
            reason = await self._keep_running()
        except PermanentError as error:
            reason = str(error)
        except NoRoom:
            await self._announce("shared", shared=True)
            await self._store(given_up=True)
            return
        await self._emit(StageFailed(**self._service.same_run(), stage=self._stage, reason=reason))
        await self._store(**{"given_up" if self._service.role == "serving" else "released": True})

    async def _keep_running(self) -> str:
        """Returns why it gave up."""
        settings = self._context.settings
        policy = RetryPolicy(settings.crash_limit, settings.retry_delay)
        crashes = 0
        if not self._runtime.outlives_deployer:
            await self._store(address=None)
        while True:
            cause, served = await self._serve_once()
            RESTARTS.inc()
            crashes = 1 if served > CRASH_WINDOW else crashes + 1
            if crashes >= policy.attempts:
                lines = self._runtime.last_lines(self._service.key)
                return with_log_lines(
                    f"{cause}. That makes {crashes} failures in a row, so it is not started again.", lines
                )
            await self._store(address=None)
            await self._log(f"{cause}. Starting it again in {policy.delay(crashes):g} s.", "WARNING")
            await asyncio.sleep(policy.delay(crashes))

    async def _serve_once(self) -> tuple[str, float]:
        """Returns how the predictor ended, and for how many seconds it served."""
        try:
            async with self._runtime.start(self._service, self._log, self._tell) as predictor:
                since = time.monotonic()
                await self._store(address=predictor.address)
                await self._announce(predictor.device)
                return await predictor.wait(), time.monotonic() - since
        except (PermanentError, NoRoom):
            raise
        except Exception as error:
            return one_line(error).rstrip("."), 0.0

    async def _announce(self, device: str, *, shared: bool = False) -> None:
        service = self._service
        if not service.announced:
            about = dict(self._runtime.hardware(service), role=service.role, name=service.name, shared=shared)
            await self._emit(ServiceReady(**service.same_run(), **about, device=device))
            await self._store(announced=True)
        elif not shared:
            await self._log("The predictor is serving again.")

    @property
    def _stage(self) -> Stage:
        if self._service.role == "profiler":
            return Stage.PROFILE
        return Stage.SERVE if self._service.announced else Stage.DEPLOY

    async def _log(self, message: str, level: Level = "INFO") -> None:
        """A line is not worth keeping a model down for."""
        line = StageProgress(**self._service.same_run(), stage=self._stage, message=message, level=level)
        with suppress(TransientError):
            await self._context.bus.emit(line)

    async def _tell(self, wait: Wait) -> None:
        event = ServiceWaiting(**self._service.same_run(), **wait._asdict())
        await _insist(lambda: self._context.bus.emit(event))

    async def _emit(self, data: EventData) -> None:
        await _insist(lambda: self._context.bus.emit(data, cause=self._service.cause))

    async def _store(self, **changes: Any) -> None:
        if (changed := self._service.model_copy(update=changes)) != self._service:
            self._service = changed
            await _insist(lambda: self._services.change(changed.key, lambda now: changed.amending(now, **changes)))


async def _insist(action: Callable[[], Awaitable[object]]) -> None:
    """Waits out an outage of NATS, which is no fault of the predictor's."""
    while True:
        with suppress(TransientError):
            await action()
            return
        await asyncio.sleep(1)
