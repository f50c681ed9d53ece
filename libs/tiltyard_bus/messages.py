"""Reads a stored message as an event. Anyone with bus access can publish, so nothing about it is assumed."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, Self, cast

from nats.aio.msg import Msg
from pydantic import BaseModel

from tiltyard.actions import read_action
from tiltyard.errors import PermanentError
from tiltyard.events import TYPES, ActionRequested, Event, EventData, SubmissionRequested, derived_id
from tiltyard.validation import LENIENT, parse_json, validate
from tiltyard_bus.number_limits import require_usable_numbers
from tiltyard_process.failures import one_line

LONGEST_CAUSE = 8000
"""A cause may quote its message, and the dead letter must fit where the message barely did."""


@dataclass(frozen=True)
class StoredMessage:
    """A message as its stream keeps it."""

    stream: str
    sequence: int
    time: datetime
    subject: str
    body: bytes
    headers: dict[str, str]
    base: int = 0
    """What a fold had read before this stream's first message."""

    @classmethod
    def of(cls, message: Msg) -> Self:
        meta = message.metadata
        return cls(
            meta.stream, meta.sequence.stream, meta.timestamp, message.subject, message.data, message.headers or {}
        )

    @property
    def position(self) -> int:
        """Unlike the sequence, it only grows, even after a stream was lost or is read again."""
        return self.base + self.sequence

    @property
    def fallback_id(self) -> str:
        """A stable id for a message that brings none."""
        return derived_id(self.stream, self.time.isoformat(), self.sequence)


class OutgoingMessage(NamedTuple):
    subject: str
    body: bytes
    message_id: str


class DeadLetter(BaseModel):
    """A message that a service gave up on, published on `dead.<service>`. The original stays in its own stream."""

    service: str
    stream: str
    sequence: int
    subject: str
    cause: str
    submission_id: str | None = None

    @classmethod
    def of(cls, message: StoredMessage, service: str, cause: str) -> Self:
        named = re.search(rb'"submission_id": ?"([a-z0-9_-]{1,64})"', message.body)  # The rest may be unreadable.
        return cls(
            service=service,
            stream=message.stream,
            sequence=message.sequence,
            subject=message.subject,
            cause=cause[:LONGEST_CAUSE],
            submission_id=named[1].decode() if named else None,
        )

    def as_message(self) -> OutgoingMessage:
        message_id = derived_id(f"{self.stream}:{self.sequence}", "dead", self.service)
        return OutgoingMessage(f"dead.{self.service}", self.model_dump_json().encode(), message_id)


def decode(message: StoredMessage) -> Event[EventData]:
    """Reads the message as an event of its subject's type, or raises PermanentError with the cause."""
    if message.subject.startswith("redo."):  # That names the service, and the copy names its own type.
        message = replace(message, subject=str(_as_object(message).get("type")))
    try:
        event = _parse(message)
    except (ArithmeticError, RecursionError, TypeError) as error:  # pydantic lets these out of a validator.
        raise PermanentError(f"The message cannot be read ({one_line(error)})") from error
    if isinstance(event.data, ActionRequested):
        event = event.model_copy(update={"data": read_action(**event.data.model_dump())})
    require_usable_numbers(event.data, "data")
    return event


def readable(message: StoredMessage) -> Event[EventData] | None:
    """For a reader that passes over what is malformed, which the message's own consumer reports."""
    with suppress(PermanentError):
        return decode(message)
    return None


def _parse(message: StoredMessage) -> Event[EventData]:
    if message.subject not in TYPES:
        raise PermanentError(f"{message.subject} is not a type of event")
    if message.subject != SubmissionRequested.TYPE:
        # This is the quick way, for a complete event. The slow way below fills gaps, or words the error.
        with suppress(ValueError):
            event = _envelope_of(message.subject).model_validate_json(message.body, context=LENIENT)
            if event.type == message.subject:
                return event
    body = _as_object(message)
    if message.subject == SubmissionRequested.TYPE:
        envelope = _request_envelope(body, message)
        data: EventData = validate(SubmissionRequested, envelope["data"])
    else:
        envelope = body
        data = validate(TYPES[message.subject], body.get("data"), lenient=True)
    if envelope.get("type") != message.subject:
        raise PermanentError(f"The event's type should be its subject, {message.subject}")
    return validate(Event[EventData], {**envelope, "time": envelope.get("time") or message.time, "data": data})


def _as_object(message: StoredMessage) -> dict[str, Any]:
    body = parse_json(message.body, "The message")
    if not isinstance(body, dict):
        raise PermanentError("The message should be a JSON object")
    return body


@cache
def _envelope_of(subject: str) -> type[Event[EventData]]:
    return cast(type[Event[EventData]], Event.__class_getitem__(TYPES[subject]))


def request_id_of(message: StoredMessage) -> str:
    """The id to echo when refusing a request that could not be decoded."""
    try:
        request_id = _request_envelope(_as_object(message), message)["data"]["request_id"]
    except PermanentError:
        request_id = None
    usable = isinstance(request_id, str) and request_id.isprintable() and 0 < len(request_id) <= 200
    return str(request_id) if usable else message.fallback_id


def _request_envelope(body: dict[str, Any], message: StoredMessage) -> dict[str, Any]:
    """A request may be a whole event, an event whose data is the submission, or the bare submission."""
    if "specversion" not in body:
        event_id = message.headers.get("Nats-Msg-Id") or message.fallback_id
        body = {"id": event_id, "type": message.subject, "source": "bus", "data": body}
    data = body.get("data")
    if not isinstance(data, dict):
        raise PermanentError("data: should be a JSON object")
    if "submission" not in data:
        request_fields = {name: value for name, value in data.items() if name in SubmissionRequested.model_fields}
        submission = {name: value for name, value in data.items() if name not in request_fields}
        data = request_fields | {"submission": submission}
    return body | {"data": {"request_id": body.get("id")} | data}
