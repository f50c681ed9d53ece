"""An export's lines. Each is the event, with its place in its stream as CloudEvents extension attributes."""

import base64
import json
from contextlib import suppress
from typing import Any

from pydantic import AwareDatetime, BaseModel

from tiltyard.errors import PermanentError
from tiltyard.validation import parse_json, validate
from tiltyard_bus.messages import StoredMessage


class _Extensions(BaseModel):
    natsstream: str
    natssequence: int
    natstime: AwareDatetime
    natsraw: bool = False
    """The message was no event of its subject's type, such as a bare submission, and is in `data_base64`."""
    exportsize: int | None = None
    """The number of lines in a whole export, by which a truncated one is known."""


def as_event(message: StoredMessage, size: int | None = None) -> dict[str, Any]:
    extensions: dict[str, Any] = {
        "natsstream": message.stream,
        "natssequence": message.sequence,
        "natstime": message.time.isoformat(),
    }
    if size:
        extensions["exportsize"] = size
    with suppress(PermanentError):
        body = parse_json(message.body, "The message")
        if isinstance(body, dict) and "specversion" in body and body.get("type") == message.subject:
            return {name: part for name, part in body.items() if name not in _Extensions.model_fields} | extensions
    event_id = message.headers.get("Nats-Msg-Id") or message.fallback_id
    head = {
        "specversion": "1.0",
        "id": event_id,
        "type": message.subject,
        "source": "bus",
        "time": extensions["natstime"],
    }
    return head | {"data_base64": base64.b64encode(message.body).decode(), "natsraw": True} | extensions


def from_line(line: str) -> tuple[StoredMessage, int | None]:
    """The message as its stream had it, and the size of the whole export."""
    try:
        event = json.loads(line)
        extensions = validate(_Extensions, event)
        if extensions.natsraw:
            body = base64.b64decode(event["data_base64"], validate=True)
            headers = {"Nats-Msg-Id": str(event["id"])}
        else:
            body = line.encode()
            headers = {}
        message = StoredMessage(
            extensions.natsstream, extensions.natssequence, extensions.natstime, str(event["type"]), body, headers
        )
    except (ValueError, LookupError, TypeError, RecursionError, PermanentError):
        raise PermanentError("it is not a whole line of `tiltyard events export`") from None
    return message, extensions.exportsize
