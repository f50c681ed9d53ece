"""The event stream and its dead letters, for operators."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, Field

from tiltyard.errors import PermanentError
from tiltyard_bus.dead_letters import Listed, list_dead_letters, retry_dead_letter
from tiltyard_bus.export_format import as_event
from tiltyard_bus.history import EventFilter, last_sequence, read_batches
from tiltyard_bus.streams import LIFE_CYCLE, VOTES
from tiltyard_gateway.dependencies import CurrentGateway, operator
from tiltyard_gateway.errors import Conflict, NotFound
from tiltyard_gateway.routes.event_feed import feed

router = APIRouter(prefix="/events", tags=["events"], dependencies=[Depends(operator)])

PAGE = 50
SEARCHED = 5000


class EventPage(BaseModel):
    events: list[dict[str, Any]]
    older: int | None = Field(description="The `before` of the next page")


@router.get("")
async def events(
    gateway: CurrentGateway,
    stream: Literal["life_cycle", "votes"] = "life_cycle",
    submission: str | None = None,
    pattern: Annotated[str | None, Query(alias="type", max_length=100, description="Such as `stage.*`")] = None,
    before: Annotated[int | None, Query(ge=1, description="A sequence number")] = None,
) -> EventPage:
    """The newest 50 that match, among 5,000 at most."""
    source = VOTES if stream == "votes" else LIFE_CYCLE
    event_filter = EventFilter(submission, [pattern] if pattern else [])
    end = await last_sequence(gateway.bus, source)
    if before:
        end = min(end, before - 1)
    start = max(end - (SEARCHED if submission or pattern else PAGE), 0)
    found = []
    async for messages in read_batches(gateway.bus, source, after=start, through=end):
        found += [message for message in messages if event_filter.matches(message)]
    older = None
    if len(found) > PAGE:
        older = found[-PAGE].sequence
    elif start:
        older = start + 1
    return EventPage(events=[as_event(message) for message in reversed(found[-PAGE:])], older=older)


router.add_api_route("/feed", feed)


@router.get("/dead")
async def dead(gateway: CurrentGateway) -> list[Listed]:
    return await list_dead_letters(gateway.bus)


@router.post("/dead/{number}/retry")
async def retry(number: int, gateway: CurrentGateway) -> dict[str, str]:
    letters = {letter.number: letter for letter in await list_dead_letters(gateway.bus)}
    letter = letters.get(number)
    if letter is None:
        raise NotFound("There is no such dead letter. It may have been retried already.")
    try:
        return {"outcome": await retry_dead_letter(gateway.bus, letter)}
    except PermanentError as refusal:
        raise Conflict(str(refusal)) from refusal
