"""The event stream and its dead letters, for operators."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field

from tiltyard.errors import PermanentError
from tiltyard.states import Status
from tiltyard_bus.dead_letters import Listed, delete_dead_letter, list_dead_letters, retry_dead_letter
from tiltyard_bus.export_format import as_event
from tiltyard_bus.history import EventFilter, last_sequence, read_batches
from tiltyard_bus.streams import LIFE_CYCLE, VOTES
from tiltyard_gateway.dependencies import CurrentGateway, operator
from tiltyard_gateway.errors import Conflict, NotFound
from tiltyard_gateway.gateway import Gateway
from tiltyard_gateway.routes.event_feed import feed

router = APIRouter(prefix="/events", tags=["events"], dependencies=[Depends(operator)])

PAGE = 50
SEARCHED = 5000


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


router.add_api_route("/feed", feed)


@router.get("/dead")
async def dead(gateway: CurrentGateway) -> list[DeadLetterReport]:
    """The messages that a service gave up on, oldest first."""
    records = await gateway.all_records.current()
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
