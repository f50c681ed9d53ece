"""How a program that has only the bus learns what the manager made of its request."""

import asyncio

from pydantic import BaseModel

from tiltyard.errors import PermanentError, TransientError
from tiltyard.events import ActionRequested
from tiltyard_bus.connection import Bus
from tiltyard_bus.request_reply import send_request

SUBJECT = "tiltyard.manager-answer"
PATIENCE = 10.0


class AnswerQuery(BaseModel):
    request_id: str


class AnswerReply(BaseModel):
    answered: bool
    refusal: str | None = None


async def request_action(bus: Bus, request: ActionRequested) -> None:
    """Returns once the manager has acted. Raises PermanentError with its reason if it refuses."""
    query = AnswerQuery(request_id=request.request_id)

    async def look_up() -> AnswerReply:
        return AnswerReply.model_validate(await send_request(bus, SUBJECT, query, "deployment manager", PATIENCE))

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
