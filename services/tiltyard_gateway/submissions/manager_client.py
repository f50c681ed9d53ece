"""Puts a request to the manager and waits for its stored answer. The gateway decides nothing about a submission."""

import asyncio
import time
from typing import NamedTuple

from tiltyard.errors import PermanentError, TransientError, one_line
from tiltyard.events import ActionRequested, SubmissionRequested
from tiltyard_bus import Bus
from tiltyard_db import Database
from tiltyard_db.queries import Answer, find_answer, fingerprint
from tiltyard_gateway.errors import Conflict, Unavailable

FIRST_POLL = 0.015
LONGEST_POLL = 0.25


class IdempotencyKey(NamedTuple):
    header: str
    """What the caller sends as `Idempotency-Key` to ask again."""
    request_id: str


class ManagerClient:
    def __init__(self, bus: Bus, database: Database, timeout: float) -> None:
        self._bus = bus
        self._database = database
        self._timeout = timeout

    async def send(self, request: SubmissionRequested | ActionRequested, key: IdempotencyKey) -> str:
        """Returns the id of the submission that was created or acted on. A repeat gets the first answer."""
        answer = await self._find_answer(request.request_id)
        if answer is None:
            await self._publish(request)
            answer = await self._wait_for_answer(key)
        if answer.fingerprint != fingerprint(request):
            raise Conflict("This Idempotency-Key was used for another request. Send a new one.")
        if answer.refusal:
            refusal = PermanentError if isinstance(request, SubmissionRequested) else Conflict
            raise refusal(answer.refusal)
        return answer.submission_id or ""

    async def _publish(self, request: SubmissionRequested | ActionRequested) -> None:
        try:
            await self._bus.emit(request, cause=request.request_id)
        except TransientError as error:
            raise Unavailable(f"{one_line(error)}. Try again shortly.", retry_after=5) from error

    async def _wait_for_answer(self, key: IdempotencyKey) -> Answer:
        deadline = time.monotonic() + self._timeout
        pause = FIRST_POLL
        while (answer := await self._find_answer(key.request_id)) is None:
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"The deployment manager did not answer within {self._timeout:g} s. The request is queued, "
                    "and takes effect when the manager is back. "
                    f"To learn the answer, send it again with `Idempotency-Key: {key.header}`."
                )
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, LONGEST_POLL)
        return answer

    async def _find_answer(self, request_id: str) -> Answer | None:
        async with self._database.read() as connection:
            return await find_answer(connection, request_id)
