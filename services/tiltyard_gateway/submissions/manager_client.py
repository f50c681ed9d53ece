"""Puts a request to the manager and waits for its stored answer. The gateway decides nothing about a submission."""

import asyncio
from typing import NamedTuple

from fastapi import HTTPException

from tiltyard.errors import TransientError, one_line
from tiltyard.events import ActionRequested, SubmissionRequested
from tiltyard_bus import Bus
from tiltyard_db import Database
from tiltyard_db.queries import Answer, find_answer, fingerprint


class RequestKey(NamedTuple):
    given: str
    """The Idempotency-Key by which the caller can ask again."""
    id: str


class Desk:
    def __init__(self, bus: Bus, database: Database, timeout: float) -> None:
        self._bus = bus
        self._database = database
        self._timeout = timeout

    async def ask(self, request: SubmissionRequested | ActionRequested, key: RequestKey | None = None) -> str:
        """Returns the id of the submission that was created or acted on."""
        if (answer := await self._answer(request.request_id)) is None:
            try:
                await self._bus.emit(request, cause=request.request_id)
            except TransientError as error:
                raise HTTPException(503, f"{one_line(error)}. Try again shortly.", {"Retry-After": "5"}) from error
            answer = await self._wait(request.request_id, key.given if key else request.request_id)
        if answer.fingerprint != fingerprint(request):
            raise HTTPException(409, "This Idempotency-Key was used for another request. Send a new one.")
        if answer.refusal:
            raise HTTPException(422 if isinstance(request, SubmissionRequested) else 409, answer.refusal)
        return answer.submission_id or ""

    async def _wait(self, request_id: str, given: str) -> Answer:
        loop = asyncio.get_running_loop()
        deadline, pause = loop.time() + self._timeout, 0.01
        while (answer := await self._answer(request_id)) is None:
            if loop.time() > deadline:
                raise HTTPException(
                    503,
                    f"The deployment manager did not answer within {self._timeout:g} s. The request is queued, "
                    "and takes effect when the manager is back. "
                    f"To learn the answer, send it again with `Idempotency-Key: {given}`.",
                )
            await asyncio.sleep(pause := min(pause * 1.5, 0.25))
        return answer

    async def _answer(self, request_id: str) -> Answer | None:
        async with self._database.read() as connection:
            return await find_answer(connection, request_id)
