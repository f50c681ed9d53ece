"""The event stream and its dead letters, for operators."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field

from tiltyard_bus.dead_letters import Listed, delete_dead_letter, list_dead_letters, retry_dead_letter
from tiltyard_bus.export_format import as_event
from tiltyard_bus.history import EventFilter, last_sequence, read_batches
from tiltyard_bus.streams import LIFE_CYCLE, VOTES
from tiltyard_gateway.dependencies import Gateway, allowing

router = APIRouter(prefix="/events", tags=["events"], dependencies=[allowing("admin")])

PAGE, SEARCHED = 50, 5000


class EventPage(BaseModel):
    events: list[dict[str, Any]]
    older: int | None = Field(description="The `before` of the next page")


@router.get("")
async def events(
    gateway: Gateway,
    stream: Literal["life_cycle", "votes"] = "life_cycle",
    submission: str | None = None,
    pattern: Annotated[str | None, Query(alias="type", max_length=100, description="Such as `stage.*`")] = None,
    before: Annotated[int | None, Query(ge=1, description="A sequence number")] = None,
) -> EventPage:
    """The newest 50 that match, among 5,000 at most."""
    source, wanted = VOTES if stream == "votes" else LIFE_CYCLE, EventFilter(submission, [pattern] if pattern else [])
    end = min(await last_sequence(gateway.bus, source), (before or 2**63) - 1)
    start = max(end - (SEARCHED if submission or pattern else PAGE), 0)
    read = read_batches(gateway.bus, source, after=start, through=end)
    found = [message async for messages in read for message in messages if wanted.matches(message)]
    older = found[-PAGE].sequence if len(found) > PAGE else start + 1 if start else None
    return EventPage(events=[as_event(message) for message in reversed(found[-PAGE:])], older=older)


@router.get("/dead")
async def dead(gateway: Gateway) -> list[Listed]:
    return await list_dead_letters(gateway.bus)


@router.post("/dead/{number}/retry")
async def retry(number: int, gateway: Gateway) -> dict[str, str]:
    if not (letter := next((one for one in await list_dead_letters(gateway.bus) if one.number == number), None)):
        raise HTTPException(404, "There is no such dead letter. It may have been retried already.")
    outcome = await retry_dead_letter(gateway.bus, letter)
    await delete_dead_letter(gateway.bus, letter)
    return {"outcome": outcome}
