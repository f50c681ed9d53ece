"""Work that is sent again on purpose: a copy of an event, with a fresh id, for one service alone."""

from dataclasses import replace
from datetime import datetime

from tiltyard.errors import PermanentError
from tiltyard.events import Event, EventData, derived_id
from tiltyard.validation import parse_json
from tiltyard_bus.messages import OutgoingMessage, StoredMessage, decode


def redo_message(event: Event[EventData], service: str, cause: str, time: datetime) -> OutgoingMessage:
    copy = event.model_copy(update={"id": derived_id(cause, "redo"), "redoof": event.redoof or event.id, "time": time})
    return OutgoingMessage(f"redo.{service}", copy.encode(), copy.id)


def decode_any(message: StoredMessage) -> Event[EventData]:
    """Reads an event on its own subject, or a copy of one on `redo.<service>`."""
    if not message.subject.startswith("redo."):
        return decode(message)
    return decode(replace(message, subject=_type_of(message.body)))


def decode_copy(body: bytes, time: datetime) -> Event[EventData]:
    """Reads an event that was kept outside any stream."""
    return decode(StoredMessage(stream="", sequence=0, time=time, subject=_type_of(body), body=body, headers={}))


def _type_of(body: bytes) -> str:
    event = parse_json(body, "The message")
    if not isinstance(event, dict):
        raise PermanentError("The message should be a JSON object")
    return str(event.get("type"))
