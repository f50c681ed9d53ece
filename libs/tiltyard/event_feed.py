"""Follows the permanent streams through the gateway, for an admin who has no access to NATS."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel, Field
from tenacity import Retrying, retry_if_exception, wait_fixed

from tiltyard.errors import ApiError, TiltyardError

POLL_SECONDS = 0.5
RETRY_SECONDS = 2.0


class FeedPage(BaseModel, frozen=True):
    events: list[dict[str, Any]] = Field(description="As `tiltyard events export` prints them")
    next: str = Field(description="The `after` of the next page")
    caught_up: bool = Field(description="There was nothing more to read")
    finished: bool = Field(description="It has caught up, and `until` has passed")


def follow_feed(fetch: Callable[[str | None], FeedPage]) -> Iterator[dict[str, Any]]:
    """Yield each event once. A failure of the first request is raised, and after that an outage is waited out."""
    retrying = Retrying(retry=retry_if_exception(_is_outage), wait=wait_fixed(RETRY_SECONDS))
    page = fetch(None)
    yield from page.events
    while not page.finished:
        if page.caught_up:
            time.sleep(POLL_SECONDS)
        page = retrying(fetch, page.next)
        yield from page.events


def _is_outage(error: BaseException) -> bool:
    is_refusal = isinstance(error, ApiError) and error.status < 500 and error.status != 429
    return isinstance(error, TiltyardError) and not is_refusal
