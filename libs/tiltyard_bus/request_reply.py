"""A query from the gateway that only a worker can answer, over plain NATS. Nothing is stored or retried."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from nats.aio.msg import Msg
from pydantic import BaseModel

from tiltyard.errors import PermanentError, TransientError, one_line
from tiltyard_bus.connection import Bus, nats_errors

Query = TypeVar("Query", bound=BaseModel)


async def serve_requests(bus: Bus, subject: str, kind: type[Query], answer: Callable[[Query], Awaitable[Any]]) -> None:
    """Answers the queries on `subject` one at a time, for as long as the connection lasts."""

    async def respond(request: Msg) -> None:
        try:
            body = {"answer": await answer(kind.model_validate_json(request.data))}
        except PermanentError as error:
            body = {"refusal": one_line(error)}
        except Exception as error:
            body = {"failure": one_line(error)}
        await request.respond(json.dumps(body).encode())

    with nats_errors():
        await bus.nats.subscribe(subject, queue=bus.service, cb=respond, pending_msgs_limit=16)


async def send_request(bus: Bus, subject: str, query: BaseModel, worker: str, timeout: float) -> Any:
    bus.require_connection()
    try:
        with nats_errors():
            reply = await bus.nats.request(subject, query.model_dump_json().encode(), timeout)
    except TransientError as error:
        raise TransientError(f"The {worker} is not answering") from error
    body = json.loads(reply.data)
    if "refusal" in body:
        raise PermanentError(body["refusal"])
    if "failure" in body:
        raise TransientError(body["failure"].rstrip("."))
    return body["answer"]
