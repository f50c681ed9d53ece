"""Work that is sent again on purpose: a copy of an event, with a fresh id, for one service alone."""

from datetime import datetime

from tiltyard.events import Event, EventData, derived_id
from tiltyard_bus.messages import OutgoingMessage, StoredMessage, decode


def redo_message(event: Event[EventData], service: str, cause: str, time: datetime) -> OutgoingMessage:
    copy = event.model_copy(update={"id": derived_id(cause, "redo"), "redoof": event.redoof or event.id, "time": time})
    return OutgoingMessage(f"redo.{service}", copy.encode(), copy.id)


def decode_copy(body: bytes, time: datetime) -> Event[EventData]:
    """Reads an event that was kept outside any stream."""
    return decode(StoredMessage(stream="", sequence=0, time=time, subject="redo.", body=body, headers={}))
