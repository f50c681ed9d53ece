"""Ends the chats that wait for a server which has stopped answering its liveness probe. Slow ones are left alone."""

import asyncio
from collections import Counter
from collections.abc import Coroutine
from typing import Any, NoReturn, TypeVar

import httpx

from tiltyard_clients.liveness import Probe, wait_for_hang
from tiltyard_gateway.errors import ModelHung
from tiltyard_process.tasks import until_first_ends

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
        self._waiting[probe] += 1
        if probe not in self._watches or self._watches[probe].done():
            self._watches[probe] = asyncio.create_task(wait_for_hang(self._http, probe, self._timeout))
        try:
            return await until_first_ends(request, self._raise_on_hang(submission_id, self._watches[probe]))
        finally:
            self._waiting[probe] -= 1
            if not self._waiting[probe]:
                del self._waiting[probe]
                self._watches.pop(probe).cancel()

    async def _raise_on_hang(self, submission_id: str, watch: asyncio.Task[None]) -> NoReturn:
        await asyncio.shield(watch)  # Other chats share it.
        raise ModelHung(submission_id, f"it left a liveness probe unanswered for {self._timeout:g} s")
