"""Enters messages into the tables: loads what an event touches, lets the rules decide, and stores their Step."""

from dataclasses import asdict
from itertools import count

import structlog
from sqlalchemy import func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.errors import PermanentError
from tiltyard.events import (
    TYPES,
    ActionRequested,
    EventData,
    RunEvent,
    SubmissionRejected,
    SubmissionRequested,
)
from tiltyard.records import Record
from tiltyard.submissions import ModelSubmission
from tiltyard_bus.decoding import DeadLetter, Stored, decode, request_id_of
from tiltyard_db.outbox import Letter, Outbox
from tiltyard_db.records import Answer, find_answer, fingerprint, records_named
from tiltyard_db.tables import answers, folded_events, logs, submissions
from tiltyard_manager import ids, requests
from tiltyard_manager.reports import REPORTS, take_report
from tiltyard_manager.step import SOURCE, Step, printable
from tiltyard_settings import Settings

log = structlog.get_logger()

_READ = {SubmissionRequested.TYPE, ActionRequested.TYPE, *(kind.TYPE for kind in REPORTS)}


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
        step = Step(event.id, event.time, await _touched(connection, event.data))
        before = {name: _dump(record) for name, record in step.records.items()}
        match event.data:
            case SubmissionRequested() | ActionRequested() as request:
                await self._answer(connection, step, request)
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
                submission_id = await _next_id(connection, request.submission)
                requests.admit(step, request, submission_id, self._settings)
            else:
                submission_id = request.submission_id
                requests.act(step, request)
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
    step = Step(message.fallback_id, message.time)
    step.announce(SubmissionRejected(request_id=request_id, reason=cause))
    return step.letters


def _bury(message: Stored, cause: str) -> list[Letter]:
    log.error("Dead letter", subject=message.subject, sequence=message.sequence, cause=cause)
    return [Letter(*DeadLetter.of(message, SOURCE, cause).as_message())]


async def _touched(connection: AsyncConnection, data: EventData) -> dict[str, Record]:
    named = [getattr(data, field, None) for field in ("submission_id", "replaces")]
    records = await records_named(connection, [name for name in named if name])
    if replaced := [record.replaces for record in records.values() if record.replaces]:
        records = await records_named(connection, replaced) | records
    return records


async def _next_id(connection: AsyncConnection, submission: ModelSubmission) -> str:
    earlier = await connection.scalar(select(func.count()).where(submissions.c.slug == ids.slug_of(submission)))
    candidates = (ids.versioned_id(submission, version) for version in count((earlier or 0) + 1))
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
                insert(submissions), row | {"submission_id": name, "slug": ids.slug_of(record.submission)}
            )
        elif row["record"] != before[name]:
            await connection.execute(update(submissions).where(submissions.c.submission_id == name), row)


async def _store_lines(connection: AsyncConnection, step: Step) -> None:
    for name, line in step.lines:
        number = select(func.coalesce(func.max(logs.c.line) + 1, 0)).where(logs.c.submission_id == name)
        await connection.execute(insert(logs).values(submission_id=name, line=number.scalar_subquery(), **dict(line)))
