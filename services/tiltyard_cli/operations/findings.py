"""What `doctor` finds."""

from typing import Literal

from pydantic import BaseModel

from tiltyard.errors import TiltyardError


class Finding(BaseModel):
    part: str
    state: Literal["ok", "note", "failed"]
    detail: str


class Note(TiltyardError):
    """A check raises this for something that is worth knowing, although nothing is broken."""
