"""The permanent streams as the gateway hands them out, for an admin who has no access to NATS."""

from typing import Any

from pydantic import BaseModel, Field

POLL_SECONDS = 0.5
"""How long a reader that has caught up waits before it asks again."""


class FeedPage(BaseModel, frozen=True):
    events: list[dict[str, Any]] = Field(description="As `tiltyard events export` prints them")
    next: str = Field(description="The `after` of the next page")
    caught_up: bool = Field(description="There was nothing more to read")
    finished: bool = Field(description="It has caught up, and `until` has passed")
