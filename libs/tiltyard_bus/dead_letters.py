"""Lists dead letters, and sends them again."""

import asyncio
import json
import uuid
from contextlib import suppress
from datetime import UTC, datetime

from nats.js.errors import APIError

from tiltyard.actions import Redeploy
from tiltyard.errors import PermanentError
from tiltyard.events import RunEvent, derived_id
from tiltyard_arena.stages import PIPELINE, WORKERS
from tiltyard_bus.connection import Bus, nats_errors
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.history import message_at, read_batches
from tiltyard_bus.messages import DeadLetter, StoredMessage, decode
from tiltyard_bus.protocols.questions import IS_REQUEST_DONE
from tiltyard_bus.redo import redo_message
from tiltyard_bus.streams import DEAD_LETTERS, STREAMS
from tiltyard_process.tasks import deadline

MANAGER_PATIENCE = 10.0
_PIPELINE_WORKERS = {WORKERS[stage] for stage in PIPELINE}


class Listed(DeadLetter):
    number: int
    time: datetime


async def list_dead_letters(bus: Bus) -> list[Listed]:
    letters = []
    async for messages in read_batches(bus, DEAD_LETTERS):
        for message in messages:
            with suppress(ValueError):
                letter = DeadLetter.model_validate_json(message.body)
                letters.append(Listed(**dict(letter), number=message.sequence, time=message.time))
    return letters


async def delete_dead_letter(bus: Bus, letter: Listed) -> None:
    """Deleting one that somebody else has just deleted is no error."""
    with nats_errors():
        try:
            await bus.jetstream.delete_msg(DEAD_LETTERS.name, letter.number)
        except APIError:
            if await message_at(bus, DEAD_LETTERS, letter.number):
                raise


async def retry_dead_letter(bus: Bus, letter: Listed) -> str:
    """Gives the letter's work to its service again, and deletes the letter. Returns a phrase for the operator.

    If the manager refuses, this raises PermanentError with its reason, and the letter stays.
    """
    outcome = await _send_again(bus, letter)
    await delete_dead_letter(bus, letter)
    return outcome


async def _send_again(bus: Bus, letter: Listed) -> str:
    stream = next((stream for stream in STREAMS if stream.name == letter.stream), None)
    message = await message_at(bus, stream, letter.sequence) if stream else None
    if message is None:
        return "its message is no longer in the stream"
    new_id = derived_id(letter.time.isoformat(), "retry", letter.number)  # Two retries at once send one copy.
    if letter.service not in WORKERS.values():  # The manager and the rater read their streams, and take no redo.
        await bus.publish_raw(message.subject, _with_event_id(message, new_id), new_id)
        return "published again"
    try:
        event = decode(message)
    except PermanentError:
        await bus.publish_raw(f"redo.{letter.service}", message.body, new_id)
        return "sent again, though this version cannot read it either"
    run = event.data
    ended_runs = await EndedRuns.open(bus)
    if not (isinstance(run, RunEvent) and await ended_runs.has_ended(run)):
        await bus.publish_raw(*redo_message(event, letter.service, new_id, datetime.now(UTC)))
        return f"sent to the {letter.service} again"
    if letter.service not in _PIPELINE_WORKERS:
        return "not sent, since its run has ended"
    redeploy = Redeploy(
        **run.same_run(),
        request_id=str(uuid.uuid4()),  # A refusal is final for its id, and the operator may remove its cause.
        reason="Its dead letter was sent again.",
        only_if_failed=True,
    )
    try:
        await _request(bus, redeploy)
    except PermanentError as refusal:
        advice = f"The letter is kept: `tiltyard events retry --discard {letter.number}` drops it."
        raise PermanentError(f"Not redeployed. {str(refusal).rstrip('.')}. {advice}") from refusal
    return f"redeployed {run.submission_id}"


async def _request(bus: Bus, redeploy: Redeploy) -> None:
    """Returns once the manager has acted. Raises PermanentError with its reason if it refuses."""
    await IS_REQUEST_DONE.ask(bus, redeploy.request_id)  # With no manager, nothing is left to take effect later.
    await bus.emit(redeploy, cause=redeploy.request_id)
    async with deadline(MANAGER_PATIENCE, "The wait for the deployment manager"):
        while not await IS_REQUEST_DONE.ask(bus, redeploy.request_id):
            await asyncio.sleep(0.05)


def _with_event_id(message: StoredMessage, event_id: str) -> bytes:
    with suppress(ValueError, TypeError, RecursionError):
        return json.dumps(json.loads(message.body) | {"id": event_id}).encode()
    return message.body
