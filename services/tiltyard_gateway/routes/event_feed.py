"""The events in their order, for `tiltyard events tail`. The caller holds the position, so any gateway can go on.

The route is on the router of `events`, so that one guard decides who reads events.
"""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime

from tiltyard.event_feed import FeedPage
from tiltyard_bus.export_format import as_event
from tiltyard_bus.history import PERMANENT_STREAMS, EventFilter, last_sequence, read_batches
from tiltyard_gateway.dependencies import CurrentGateway
from tiltyard_gateway.errors import Conflict

SEARCHED = 2000
"""The most messages that one request reads."""
_POSITION = r"^[0-9]{1,18}\.[0-9]{1,18}$"
"""The last sequence that has been read in each permanent stream."""


async def feed(
    gateway: CurrentGateway,
    after: Annotated[str | None, Query(pattern=_POSITION, description="The `next` of the last page")] = None,
    submission: str | None = None,
    patterns: Annotated[list[str] | None, Query(alias="type", max_length=100, description="As `stage.*`")] = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
) -> FeedPage:
    """The next events that match. Without `after` it begins now, or at the start if given a submission or a time."""
    event_filter = EventFilter(submission, patterns or (), since, until)
    now = datetime.now(UTC)  # It is taken before the ends, so that no event up to `until` lies beyond them.
    ends = [await last_sequence(gateway.bus, stream) for stream in PERMANENT_STREAMS]
    positions = _start(after, event_filter, ends)
    events = []
    for index, stream in enumerate(PERMANENT_STREAMS):
        if positions[index] > ends[index]:
            raise Conflict(f"The stream {stream.name} has lost events since the last page. Begin again.")
        through = min(positions[index] + SEARCHED, ends[index])
        if through > positions[index]:
            async for messages in read_batches(gateway.bus, stream, after=positions[index], through=through):
                events += [as_event(message) for message in messages if event_filter.matches(message)]
            positions[index] = through
        if through < ends[index]:
            break  # As in an export, the life cycle's history comes before that of the votes.
    caught_up = positions == ends
    finished = caught_up and until is not None and now >= until
    return FeedPage(events=events, next=".".join(map(str, positions)), caught_up=caught_up, finished=finished)


def _start(after: str | None, event_filter: EventFilter, ends: list[int]) -> list[int]:
    if after:
        return [int(sequence) for sequence in after.split(".")]
    return [0] * len(ends) if event_filter.reaches_back else list(ends)
