"""A question that the gateway puts to a worker, which alone can answer it. Nothing is stored or retried."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from nats.aio.msg import Msg
from pydantic import BaseModel

from tiltyard.errors import PermanentError, TransientError, one_line
from tiltyard_bus.connection import Bus, nats_errors

Question = TypeVar("Question", bound=BaseModel)


async def serve_requests(
    bus: Bus, subject: str, kind: type[Question], answer: Callable[[Question], Awaitable[Any]]
) -> None:
    """One at a time, for as long as the connection lasts."""

    async def respond(request: Msg) -> None:
        try:
            body = {"answer": await answer(kind.model_validate_json(request.data))}
        except Exception as error:
            body = {"refusal" if isinstance(error, PermanentError) else "failure": one_line(error)}
        await request.respond(json.dumps(body).encode())

    with nats_errors():
        await bus.nats.subscribe(subject, queue=bus.service, cb=respond, pending_msgs_limit=16)


async def send_request(bus: Bus, subject: str, question: BaseModel, whom: str, timeout: float) -> Any:
    bus.require_connection()
    try:
        with nats_errors():
            body = json.loads((await bus.nats.request(subject, question.model_dump_json().encode(), timeout)).data)
    except TransientError as error:
        raise TransientError(f"The {whom} is not answering") from error
    if "answer" not in body:
        raise PermanentError(body["refusal"]) if "refusal" in body else TransientError(body["failure"].rstrip("."))
    return body["answer"]
