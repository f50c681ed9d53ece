"""A question that only one service can answer, over plain NATS. Nothing is stored or retried."""

import json
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from nats.aio.msg import Msg
from pydantic import TypeAdapter

from tiltyard.errors import PermanentError, TransientError
from tiltyard_bus.connection import Bus, nats_errors
from tiltyard_process.failures import one_line
from tiltyard_process.tasks import deadline

Query = TypeVar("Query")
Answer = TypeVar("Answer")

_ANY = TypeAdapter(object)


class Question(Generic[Query, Answer]):
    def __init__(self, name: str, to: str, query: type[Query], answer: type[Answer], patience: float = 10.0) -> None:
        """`to` names the service in errors, and `patience` is the seconds for which an asker waits."""
        self._subject = f"tiltyard.{name}"
        self._to = to
        self._query = TypeAdapter(query)
        self._answer = TypeAdapter(answer)
        self._patience = patience

    async def ask(self, bus: Bus, query: Query) -> Answer:
        bus.require_connection()
        try:
            with nats_errors():
                reply = await bus.nats.request(self._subject, self._query.dump_json(query), self._patience)
        except TransientError as error:
            raise TransientError(f"The {self._to} is not answering") from error
        body = json.loads(reply.data)
        if "refusal" in body:
            raise PermanentError(body["refusal"])
        if "failure" in body:
            raise TransientError(body["failure"].rstrip("."))
        return self._answer.validate_python(body["answer"])

    async def serve(self, bus: Bus, answer: Callable[[Query], Awaitable[Answer]]) -> None:
        """Answers the queries one at a time, for as long as the connection lasts.

        An answer that takes longer than its asker waits is cancelled, so that it does not hold up those behind it.
        """

        async def respond(request: Msg) -> None:
            body: dict[str, object]
            try:
                async with deadline(self._patience, "The answer"):
                    body = {"answer": await answer(self._query.validate_json(request.data))}
            except PermanentError as error:
                body = {"refusal": one_line(error)}
            except Exception as error:
                body = {"failure": one_line(error)}
            await request.respond(_ANY.dump_json(body))

        with nats_errors():
            await bus.nats.subscribe(self._subject, queue=bus.service, cb=respond, pending_msgs_limit=16)
