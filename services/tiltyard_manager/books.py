"""Enters messages into the tables: loads what an event touches, lets the rules decide, and stores their Step."""

from dataclasses import asdict
from datetime import date
from itertools import count

import structlog
from sqlalchemy import func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.errors import PermanentError
from tiltyard.events import (
    TYPES,
    ActionRequested,
    EventData,
    FamilyFriendlyScored,
    Rated,
    RunEvent,
    StressPassed,
    SubmissionRejected,
    SubmissionRequested,
    new_event,
)
from tiltyard.records import Record, Status
from tiltyard.submissions import BlendSubmission, Submission
from tiltyard_bus.decoding import DeadLetter, Stored, decode, request_id_of
from tiltyard_db.outbox import Letter, Outbox
from tiltyard_db.records import (
    Answer,
    all_statuses,
    find_answer,
    fingerprint,
    live_records,
    records_named,
    retirement_paused,
)
from tiltyard_db.tables import answers, folded_events, logs, retirement, submissions
from tiltyard_manager import arena, ids, requests
from tiltyard_manager.reports import REPORTS, take_report
from tiltyard_manager.step import SOURCE, Step, printable
from tiltyard_settings import Settings

log = structlog.get_logger()

_READ = {SubmissionRequested.TYPE, ActionRequested.TYPE, Rated.TYPE, *(kind.TYPE for kind in REPORTS)}


class Books:
    def __init__(self, settings: Settings, outbox: Outbox) -> None:
        self._settings = settings
        self._outbox = outbox

    async def enter(self, connection: AsyncConnection, messages: list[Stored]) -> None:
        for message in messages:
            if message.subject in _READ:
                await self._outbox.add(connection, await self._enter(connection, message))
            elif message.subject not in TYPES:
                log.debug("Skipped an event of an unknown type", subject=message.subject)

    async def _enter(self, connection: AsyncConnection, message: Stored) -> list[Letter]:
        try:
            event = decode(message)
        except PermanentError as error:
            return await _refuse_unreadable(connection, message, str(error))
        if await connection.scalar(select(folded_events).where(folded_events.c.event_id == event.id)):
            return []  # The stream forgets ids after two minutes.
        await connection.execute(insert(folded_events), {"event_id": event.id})
        step = Step(event.id, event.time, self._settings, await _touched(connection, event.data))
        before = {name: _dump(record) for name, record in step.records.items()}
        match event.data:
            case SubmissionRequested() | ActionRequested() as request:
                await self._answer(connection, step, request)
            case Rated(submission_id=name) as rated if name in step.records:
                arena.take_rating(step, step.records[name], rated, await all_statuses(connection, Status.DEPLOYED))
            case RunEvent(submission_id=name) as report if name in step.records:
                take_report(step, step.records[name], report)
            case _:
                return _bury(message, "The event is about a submission that does not exist")
        await _store_records(connection, step, before)
        await _store_lines(connection, step)
        return step.letters

    async def _answer(
        self, connection: AsyncConnection, step: Step, request: SubmissionRequested | ActionRequested
    ) -> None:
        if await find_answer(connection, request.request_id):
            return
        try:
            if isinstance(request, SubmissionRequested):
                submission_id = await _next_id(connection, request.submission, step.time.date())
                requests.admit(step, request, submission_id)
            else:
                submission_id = request.submission_id or ""
                step.paused = was_paused = await retirement_paused(connection)
                requests.act(step, request)
                if step.paused != was_paused:
                    await connection.execute(update(retirement).values(paused=step.paused))
            answer = Answer(request.request_id, fingerprint(request), submission_id)
        except PermanentError as refusal:
            answer = Answer(request.request_id, fingerprint(request), refusal=str(refusal))
            log.info("Refused a request", request_id=request.request_id, reason=str(refusal))
            if isinstance(request, SubmissionRequested):
                step.announce(SubmissionRejected(request_id=request.request_id, reason=str(refusal)))
        await connection.execute(insert(answers), asdict(answer))


async def _refuse_unreadable(connection: AsyncConnection, message: Stored, cause: str) -> list[Letter]:
    if message.subject != SubmissionRequested.TYPE:
        return _bury(message, cause)
    request_id = request_id_of(message)
    if await find_answer(connection, request_id):
        return []
    log.info("Refused a request", request_id=request_id, reason=cause)
    await connection.execute(insert(answers), asdict(Answer(request_id, "", refusal=printable(cause))))
    rejected = SubmissionRejected(request_id=request_id, reason=cause)
    return [Letter.of(new_event(rejected, SOURCE, cause=message.fallback_id, time=message.time))]


def _bury(message: Stored, cause: str) -> list[Letter]:
    log.error("Dead letter", subject=message.subject, sequence=message.sequence, cause=cause)
    return [Letter(*DeadLetter.of(message, SOURCE, cause).as_message())]


async def _touched(connection: AsyncConnection, data: EventData) -> dict[str, Record]:
    """The records that the event names, and those that they name. Requests and deployments see all live ones."""
    named = [getattr(data, "submission_id", None), getattr(data, "replaces", None)]
    if isinstance(data, SubmissionRequested) and isinstance(data.submission, BlendSubmission):
        named += data.submission.submissions
    records = await records_named(connection, [name for name in named if name])
    if isinstance(data, SubmissionRequested | ActionRequested | StressPassed | FamilyFriendlyScored):
        related = [name for record in records.values() for name in (record.replaces, *record.members) if name]
        records = await live_records(connection) | await records_named(connection, related) | records
    return records


async def _next_id(connection: AsyncConnection, submission: Submission, day: date) -> str:
    earlier = await connection.scalar(select(func.count()).where(submissions.c.slug == ids.slug_of(submission, day)))
    candidates = (ids.versioned_id(submission, version, day) for version in count((earlier or 0) + 1))
    # Two long names can share both their cut slug and their digest.
    while await records_named(connection, [candidate := next(candidates)]):
        pass
    return candidate


def _dump(record: Record) -> str:
    return record.model_dump_json(exclude_computed_fields=True)


async def _store_records(connection: AsyncConnection, step: Step, before: dict[str, str]) -> None:
    for name, record in step.records.items():
        row = {"status": record.status.value, "record": _dump(record)}
        if name not in before:
            await connection.execute(
                insert(submissions),
                row | {"submission_id": name, "slug": ids.slug_of(record.submission, step.time.date())},
            )
        elif row["record"] != before[name]:
            await connection.execute(update(submissions).where(submissions.c.submission_id == name), row)


async def _store_lines(connection: AsyncConnection, step: Step) -> None:
    for name, line in step.lines:
        number = select(func.coalesce(func.max(logs.c.line) + 1, 0)).where(logs.c.submission_id == name)
        await connection.execute(insert(logs).values(submission_id=name, line=number.scalar_subquery(), **dict(line)))
