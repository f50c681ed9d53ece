"""The event stream and its dead letters, for operators."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import AwareDatetime, BaseModel, Field

from tiltyard.errors import PermanentError
from tiltyard.event_feed import FeedPage
from tiltyard.states import Status
from tiltyard_bus.dead_letters import Listed, delete_dead_letter, list_dead_letters, retry_dead_letter
from tiltyard_bus.export_format import as_event
from tiltyard_bus.history import PERMANENT_STREAMS, EventFilter, last_sequence, read_batches
from tiltyard_bus.streams import LIFE_CYCLE, VOTES
from tiltyard_gateway.dependencies import CurrentGateway, operator
from tiltyard_gateway.errors import Conflict, NotFound
from tiltyard_gateway.gateway import Gateway

router = APIRouter(prefix="/events", tags=["events"], dependencies=[Depends(operator)])

PAGE = 50
SEARCHED = 5000
FED = 2000
"""The most messages that one request for the feed reads."""
_POSITION = r"^[0-9]{1,18}\.[0-9]{1,18}$"
"""The last sequence that has been read in each permanent stream. The caller holds it, so any gateway can go on."""


class EventPage(BaseModel):
    events: list[dict[str, Any]]
    older: int | None = Field(description="The `before` of the next page")
    newest: int = Field(description="The `after` with which to ask for what has come since")


class DeadLetterReport(Listed):
    status: Status | None = Field(description="That of its submission now")


@router.get("")
async def events(
    gateway: CurrentGateway,
    stream: Literal["life_cycle", "votes"] = "life_cycle",
    submission: str | None = None,
    pattern: Annotated[str | None, Query(alias="type", max_length=100, description="Such as `stage.*`")] = None,
    text: Annotated[str, Query(max_length=200, description="Any part of the event, such as of an id")] = "",
    before: Annotated[int | None, Query(ge=1, description="A sequence number")] = None,
    after: Annotated[int, Query(ge=0, description="A sequence number")] = 0,
) -> EventPage:
    """The newest 50 that match, among 5,000 at most. While `older` is set, there is more to search."""
    source = VOTES if stream == "votes" else LIFE_CYCLE
    event_filter = EventFilter(submission, [pattern] if pattern else [])
    end = await last_sequence(gateway.bus, source)
    if before:
        end = min(end, before - 1)
    start = max(end - (SEARCHED if submission or pattern or text else PAGE), min(after, end))
    part = text.encode().lower()
    found = []
    async for messages in read_batches(gateway.bus, source, after=start, through=end):
        found += [message for message in messages if part in message.body.lower() and event_filter.matches(message)]
    older = None
    if len(found) > PAGE:
        older = found[-PAGE].sequence
    elif start > after:
        older = start + 1
    return EventPage(events=[as_event(message) for message in reversed(found[-PAGE:])], older=older, newest=end)


@router.get("/feed")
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
    positions = _start_of_feed(after, event_filter, ends)
    events = []
    for index, stream in enumerate(PERMANENT_STREAMS):
        if positions[index] > ends[index]:
            raise Conflict(f"The stream {stream.name} has lost events since the last page. Begin again.")
        through = min(positions[index] + FED, ends[index])
        if through > positions[index]:
            async for messages in read_batches(gateway.bus, stream, after=positions[index], through=through):
                events += [as_event(message) for message in messages if event_filter.matches(message)]
            positions[index] = through
        if through < ends[index]:
            break  # As in an export, the life cycle's history comes before that of the votes.
    caught_up = positions == ends
    finished = caught_up and until is not None and now >= until
    return FeedPage(events=events, next=".".join(map(str, positions)), caught_up=caught_up, finished=finished)


def _start_of_feed(after: str | None, event_filter: EventFilter, ends: list[int]) -> list[int]:
    if after:
        return [int(sequence) for sequence in after.split(".")]
    return [0] * len(ends) if event_filter.reaches_back else list(ends)


@router.get("/dead")
async def dead(gateway: CurrentGateway) -> list[DeadLetterReport]:
    """The messages that a service gave up on, oldest first."""
    records = (await gateway.live_models.current()).all_records
    reports = []
    for letter in await list_dead_letters(gateway.bus):
        record = records.get(letter.submission_id or "")
        reports.append(DeadLetterReport(**dict(letter), status=record.status if record else None))
    return reports


@router.post("/dead/{number}/retry")
async def retry(number: int, gateway: CurrentGateway) -> dict[str, str]:
    """Give a dead letter's work to its service again. A submission that failed with it is redeployed."""
    letter = await _find_letter(gateway, number)
    try:
        return {"outcome": await retry_dead_letter(gateway.bus, letter)}
    except PermanentError as refusal:
        raise Conflict(str(refusal)) from refusal


@router.post("/dead/{number}/discard")
async def discard(number: int, gateway: CurrentGateway) -> dict[str, str]:
    """Drop a dead letter. Its message stays in its own stream."""
    await delete_dead_letter(gateway.bus, await _find_letter(gateway, number))
    return {"outcome": "dropped"}


async def _find_letter(gateway: Gateway, number: int) -> Listed:
    for letter in await list_dead_letters(gateway.bus):
        if letter.number == number:
            return letter
    raise NotFound("There is no such dead letter. It may have been retried or discarded already.")
