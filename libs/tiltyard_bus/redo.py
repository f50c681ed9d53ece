"""Work that is sent again on purpose: a copy of an event, with a fresh id, for one service alone."""

from dataclasses import replace
from datetime import datetime

from tiltyard.errors import PermanentError
from tiltyard.events import Event, EventData, derived_id
from tiltyard.validation import parse_json
from tiltyard_bus.messages import StoredMessage, decode


def redo_message(event: Event[EventData], service: str, cause: str, time: datetime) -> tuple[str, bytes, str]:
    """The subject, body and id under which it is published."""
    copy = event.model_copy(update={"id": derived_id(cause, "redo"), "redoof": event.redoof or event.id, "time": time})
    return f"redo.{service}", copy.encode(), copy.id


def decode_any(message: StoredMessage) -> Event[EventData]:
    if not message.subject.startswith("redo."):
        return decode(message)
    if not isinstance(body := parse_json(message.body, "The message"), dict):
        raise PermanentError("The message should be a JSON object")
    return decode(replace(message, subject=str(body.get("type"))))
