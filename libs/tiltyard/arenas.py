"""An arena is one product's contest, with its own champion, battles, ratings and policy."""

from typing import Annotated

from pydantic import Field

from tiltyard.validation import ARENA_NAME

MAIN = "main"
"""The arena that always exists, and that is meant where none is named."""

ArenaName = Annotated[str, Field(pattern=ARENA_NAME)]
