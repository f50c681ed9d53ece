"""Ends the chats that wait for a server which has stopped answering its liveness probe. Slow ones are left alone."""

import asyncio
from collections import Counter
from collections.abc import Coroutine
from typing import Any, TypeVar

import httpx

from tiltyard_clients.liveness import Probe, wait_for_hang
from tiltyard_gateway.errors import ModelHung
from tiltyard_process.tasks import cancel_and_wait

Result = TypeVar("Result")


class HangDetector:
    """A server is probed only while chats wait for it, and they share the probes."""

    def __init__(self, http: httpx.AsyncClient, timeout: float) -> None:
        self._http = http
        self._timeout = timeout
        self._watches: dict[Probe, asyncio.Task[None]] = {}
        self._waiting: Counter[Probe] = Counter()

    async def guard(self, submission_id: str, probe: Probe, request: Coroutine[Any, Any, Result]) -> Result:
        """Runs the request. If the server hangs meanwhile, cancels it and raises ModelHung."""
        asking = asyncio.create_task(request)
        watch = self._join(probe)
        try:
            await asyncio.wait([asking, watch], return_when=asyncio.FIRST_COMPLETED)
            if asking.done():
                return asking.result()
            raise ModelHung(submission_id, f"it left a liveness probe unanswered for {self._timeout:g} s")
        finally:
            self._leave(probe)
            await cancel_and_wait(asking)

    def _join(self, probe: Probe) -> asyncio.Task[None]:
        self._waiting[probe] += 1
        if probe not in self._watches or self._watches[probe].done():
            self._watches[probe] = asyncio.create_task(wait_for_hang(self._http, probe, self._timeout))
        return self._watches[probe]

    def _leave(self, probe: Probe) -> None:
        self._waiting[probe] -= 1
        if not self._waiting[probe]:
            del self._waiting[probe]
            self._watches.pop(probe).cancel()
