"""How a program that has only the bus learns what the manager made of its request."""

import asyncio
from functools import partial

from pydantic import BaseModel

from tiltyard.errors import PermanentError, TransientError
from tiltyard.events import ActionRequested
from tiltyard_bus.connection import Bus
from tiltyard_bus.request_reply import Question

PATIENCE = 10.0


class AnswerReply(BaseModel):
    answered: bool
    refusal: str | None = None


ANSWER_TO_REQUEST = Question("manager-answer", "deployment manager", str, AnswerReply)
"""By the request's id."""


async def request_action(bus: Bus, request: ActionRequested) -> None:
    """Returns once the manager has acted. Raises PermanentError with its reason if it refuses."""
    look_up = partial(ANSWER_TO_REQUEST.ask, bus, request.request_id)
    await look_up()  # With no manager running, nothing is left in the stream to take effect later.
    await bus.emit(request, cause=request.request_id)
    try:
        async with asyncio.timeout(PATIENCE):
            while not (reply := await look_up()).answered:
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise TransientError("The deployment manager has not come to the request yet") from None
    if reply.refusal:
        raise PermanentError(reply.refusal)
