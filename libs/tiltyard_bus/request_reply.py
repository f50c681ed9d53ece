"""A query from the gateway that only a worker can answer, over plain NATS. Nothing is stored or retried."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from nats.aio.msg import Msg
from pydantic import BaseModel

from tiltyard.errors import PermanentError, TransientError, one_line
from tiltyard_bus.connection import Bus, nats_errors
from tiltyard_process.tasks import deadline

Query = TypeVar("Query", bound=BaseModel)

TIMEOUT_HEADER = "Tiltyard-Timeout"
"""The seconds for which the sender waits."""
MAX_ANSWER_SECONDS = 120.0


async def serve_requests(bus: Bus, subject: str, kind: type[Query], answer: Callable[[Query], Awaitable[Any]]) -> None:
    """Answers the queries on `subject` one at a time, for as long as the connection lasts.

    An answer that takes longer than its sender waits is cancelled, so that it does not hold up those behind it.
    """

    async def respond(request: Msg) -> None:
        try:
            async with deadline(_seconds_to_answer(request), "The answer"):
                body = {"answer": await answer(kind.model_validate_json(request.data))}
        except PermanentError as error:
            body = {"refusal": one_line(error)}
        except Exception as error:
            body = {"failure": one_line(error)}
        await request.respond(json.dumps(body).encode())

    with nats_errors():
        await bus.nats.subscribe(subject, queue=bus.service, cb=respond, pending_msgs_limit=16)


def _seconds_to_answer(request: Msg) -> float:
    headers = request.headers or {}
    return min(MAX_ANSWER_SECONDS, float(headers.get(TIMEOUT_HEADER, MAX_ANSWER_SECONDS)))


async def send_request(bus: Bus, subject: str, query: BaseModel, worker: str, timeout: float) -> Any:
    bus.require_connection()
    headers = {TIMEOUT_HEADER: str(timeout)}
    try:
        with nats_errors():
            reply = await bus.nats.request(subject, query.model_dump_json().encode(), timeout, headers=headers)
    except TransientError as error:
        raise TransientError(f"The {worker} is not answering") from error
    body = json.loads(reply.data)
    if "refusal" in body:
        raise PermanentError(body["refusal"])
    if "failure" in body:
        raise TransientError(body["failure"].rstrip("."))
    return body["answer"]
