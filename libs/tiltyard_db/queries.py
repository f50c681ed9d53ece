"""Reads what the manager writes: records, logs, and its answers to requests."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import ColumnElement, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.events import Configured, EventData
from tiltyard.ratings import RatingPoint
from tiltyard.records import LogEntry
from tiltyard.states import Status, SubmissionState
from tiltyard.validation import LENIENT
from tiltyard_db.tables import answers, logs, manager_cursor, rating_history, submissions


@dataclass(frozen=True)
class Answer:
    """What the manager made of a request: the submission that it created or acted on, or why it refused."""

    request_id: str
    fingerprint: str
    submission_id: str | None = None
    refusal: str | None = None


def fingerprint(request: EventData) -> str:
    """Tells a repeat of a request from another request under the same id."""
    # A field at its default is left out, so that a new field changes no fingerprint. That may be an action's name.
    text = getattr(request, "action", "") + request.model_dump_json(exclude_defaults=True)
    return hashlib.sha256(text.encode()).hexdigest()


async def find_answer(connection: AsyncConnection, request_id: str) -> Answer | None:
    row = (await connection.execute(select(answers).where(answers.c.request_id == request_id))).first()
    return Answer(*row) if row else None


async def records_named(connection: AsyncConnection, ids: Collection[str]) -> dict[str, SubmissionState]:
    return await _records(connection, submissions.c.submission_id.in_(ids))


async def records_in(connection: AsyncConnection, *statuses: Status) -> dict[str, SubmissionState]:
    return await _records(connection, submissions.c.status.in_([status.value for status in statuses]))


async def live_records(connection: AsyncConnection) -> dict[str, SubmissionState]:
    return await records_in(connection, Status.PENDING, Status.DEPLOYED, Status.INACTIVE)


async def records_changed(connection: AsyncConnection, after: int) -> dict[str, SubmissionState]:
    """The records that have changed since the manager was at the position `after`."""
    return await _records(connection, submissions.c.changed > after)


async def manager_position(connection: AsyncConnection) -> int:
    """Nothing that the manager writes changes while this stays the same."""
    return int((await connection.execute(select(manager_cursor.c.position))).scalar_one())


async def stored_configuration(connection: AsyncConnection) -> Configured | None:
    """The settings under which the manager decides now."""
    stored = await connection.scalar(select(manager_cursor.c.configured))
    return Configured.model_validate_json(stored) if stored else None


async def log_of(connection: AsyncConnection, submission_id: str, start: int = 0) -> list[LogEntry]:
    query = select(logs).where(logs.c.submission_id == submission_id, logs.c.line >= start).order_by(logs.c.line)
    rows = await connection.execute(query)
    return [LogEntry(timestamp=row.timestamp, level=row.level, entry=row.entry) for row in rows]


async def rating_points(connection: AsyncConnection, submission_id: str, most: int) -> list[RatingPoint]:
    """A submission's rating over time, evenly thinned, with the newest always among them."""
    query = select(rating_history.c.point).filter_by(submission_id=submission_id).order_by(rating_history.c.number)
    points = list(await connection.scalars(query))
    stride = len(points) // most + 1
    newest_first = points[::-stride]
    return [RatingPoint.model_validate_json(point) for point in reversed(newest_first)]


async def _records(connection: AsyncConnection, condition: ColumnElement[bool]) -> dict[str, SubmissionState]:
    """Oldest first, without their logs."""
    query = select(submissions.c.submission_id, submissions.c.record).where(condition).order_by(submissions.c.number)
    rows = await connection.execute(query)
    return {row.submission_id: SubmissionState.model_validate_json(row.record, context=LENIENT) for row in rows}
