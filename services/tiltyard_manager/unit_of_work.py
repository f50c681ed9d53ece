"""The part of the tables that one batch of events touches: read at most once, changed in memory, written together."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Executable, Table, bindparam, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.arenas import Promotion
from tiltyard.events import Configured
from tiltyard.ratings import RatingPoint
from tiltyard.records import LogEntry
from tiltyard.states import Stage, StageTiming, Status, SubmissionState
from tiltyard.validation import LENIENT
from tiltyard_bus.messages import DeadLetter, StoredMessage
from tiltyard_db.arenas import Arenas, load_arenas, save_arena
from tiltyard_db.outbox import OutboxMessage
from tiltyard_db.queries import Answer, all_statuses, stored_configuration
from tiltyard_db.tables import answers, folded_events, logs, manager_cursor, promotions, rating_history, submissions
from tiltyard_manager.rules.step import SOURCE, Step

LIVE = (Status.PENDING, Status.DEPLOYED, Status.INACTIVE)


class _StoredRow(NamedTuple):
    record: str
    handover: str | None
    """The column that holds the stage's input."""


class UnitOfWork:
    def __init__(self, connection: AsyncConnection, configured: Configured) -> None:
        self.records: dict[str, SubmissionState] = {}
        self.stage_inputs: dict[str, str | None] = {}
        self.log_entries: list[tuple[str, LogEntry]] = []
        self.rating_points: list[tuple[str, RatingPoint]] = []
        self.ended_stages: list[tuple[Stage, StageTiming]] = []
        self.dead_letters: list[DeadLetter] = []
        self.outgoing: list[OutboxMessage] = []
        self.promotions: list[tuple[str, Promotion]] = []
        self.arenas: Arenas = {}
        self.configured = configured
        """It stands in until an `action.configured` has been folded."""
        self._connection = connection
        self._as_loaded: dict[str, _StoredRow] = {}
        self._arenas_as_loaded: Arenas = {}
        self._configured_as_loaded = configured
        self._looked_up: set[str] = set()
        self._has_loaded_live = False
        self._deployed_ids: set[str] | None = None
        self._applied_events: set[str] = set()
        self._answered_requests: set[str] = set()
        self._new_slugs: dict[str, str] = {}
        """By the id of each submission that this batch creates."""
        self._new_events: list[str] = []
        self.new_answers: list[Answer] = []

    async def prefetch(
        self, event_ids: Collection[str], request_ids: Collection[str], submission_ids: Collection[str]
    ) -> None:
        self._applied_events = await self._existing_keys(folded_events, event_ids)
        self._answered_requests = await self._existing_keys(answers, request_ids)
        await self.records_named(submission_ids)
        self._arenas_as_loaded = await load_arenas(self._connection)
        self.arenas = {name: arena.model_copy() for name, arena in self._arenas_as_loaded.items()}
        self.configured = self._configured_as_loaded = await stored_configuration(self._connection) or self.configured

    def mark_applied(self, event_id: str) -> bool:
        """False if the event has been applied before. The stream itself forgets ids after two minutes."""
        if event_id in self._applied_events:
            return False
        self._applied_events.add(event_id)
        self._new_events.append(event_id)
        return True

    def is_answered(self, request_id: str) -> bool:
        return request_id in self._answered_requests

    def answer(self, answer: Answer) -> None:
        self._answered_requests.add(answer.request_id)
        self.new_answers.append(answer)

    async def records_named(self, names: Iterable[str | None]) -> dict[str, SubmissionState]:
        ids = [name for name in names if name]
        if missing := {name for name in ids if name not in self.records and name not in self._looked_up}:
            self._looked_up |= missing
            await self._load(submissions.c.submission_id.in_(missing))
        return {name: self.records[name] for name in ids if name in self.records}

    async def live_records(self) -> dict[str, SubmissionState]:
        if not self._has_loaded_live:
            self._has_loaded_live = True
            await self._load(submissions.c.status.in_([status.value for status in LIVE]))
        return {name: self.records[name] for name in sorted(self.records) if self.records[name].status in LIVE}

    async def deployed_among(self, names: Collection[str]) -> set[str]:
        """Finds which of these submissions are deployed, without loading their records."""
        if self._deployed_ids is None:
            self._deployed_ids = set(await all_statuses(self._connection, Status.DEPLOYED))
        loaded = self.records.keys() & names
        deployed_in_memory = {name for name in loaded if self.records[name].status is Status.DEPLOYED}
        return deployed_in_memory | (self._deployed_ids.intersection(names) - loaded)

    async def count_versions(self, slug: str) -> int:
        stored = await self._connection.scalar(select(func.count()).where(submissions.c.slug == slug))
        return (stored or 0) + list(self._new_slugs.values()).count(slug)

    def add(self, record: SubmissionState, slug: str) -> None:
        self.records[record.submission_id] = record
        self._new_slugs[record.submission_id] = slug

    def take(self, step: Step) -> None:
        self.log_entries += step.log_entries
        self.rating_points += step.rating_points
        self.promotions += step.promotions
        self.ended_stages += step.ended_stages
        self.outgoing += step.outgoing

    def dead_letter(self, message: StoredMessage, cause: str) -> None:
        letter = DeadLetter.of(message, SOURCE, cause)
        self.dead_letters.append(letter)
        self.outgoing.append(OutboxMessage(*letter.as_message()))

    async def save(self, position: int) -> None:
        await self._write(insert(folded_events), [{"event_id": event_id} for event_id in self._new_events])
        await self._write(insert(answers), [vars(answer) for answer in self.new_answers])
        await self._save_records(position)
        points = [{"submission_id": name, "point": point.model_dump_json()} for name, point in self.rating_points]
        await self._write(insert(rating_history), points)
        await self._save_log_entries()
        await self._save_arenas()
        if self.configured is not self._configured_as_loaded:
            await self._connection.execute(update(manager_cursor).values(configured=self.configured.model_dump_json()))

    async def _save_arenas(self) -> None:
        for name, arena in self.arenas.items():
            if arena != self._arenas_as_loaded.get(name):
                await save_arena(self._connection, arena)
        rows = [{"arena": arena, "promotion": promotion.model_dump_json()} for arena, promotion in self.promotions]
        await self._write(insert(promotions), rows)

    async def _save_records(self, position: int) -> None:
        new, changed = [], []
        for name, record in self.records.items():
            stored = _StoredRow(record.model_dump_json(exclude_computed_fields=True), self.stage_inputs.get(name))
            row = stored._asdict() | {"status": record.status.value, "changed": position}
            if name in self._new_slugs:
                fixed = {"slug": self._new_slugs[name], "owner": record.developer_uid, "arena": record.arena}
                new.append(row | fixed | {"submission_id": name})
            elif stored != self._as_loaded[name]:
                changed.append(row | {"name": name})
        await self._write(insert(submissions), new)
        await self._write(update(submissions).where(submissions.c.submission_id == bindparam("name")), changed)

    async def _save_log_entries(self) -> None:
        next_line: Counter[str] = Counter()
        if older := {name for name, _ in self.log_entries if name not in self._new_slugs}:
            query = select(logs.c.submission_id, func.max(logs.c.line)).where(logs.c.submission_id.in_(older))
            for name, last_line in await self._connection.execute(query.group_by(logs.c.submission_id)):
                next_line[name] = last_line + 1
        rows = []
        for name, entry in self.log_entries:
            rows.append({"submission_id": name, "line": next_line[name], **vars(entry)})
            next_line[name] += 1
        await self._write(insert(logs), rows)

    async def _write(self, statement: Executable, rows: list[dict[str, Any]]) -> None:
        if rows:
            await self._connection.execute(statement, rows)

    async def _existing_keys(self, table: Table, keys: Collection[str]) -> set[str]:
        if not keys:
            return set()
        [column] = table.primary_key
        return set(await self._connection.scalars(select(column).where(column.in_(keys))))

    async def _load(self, condition: ColumnElement[bool]) -> None:
        query = select(*submissions.c["submission_id", "record", "handover"]).where(condition)
        for name, record, handover in await self._connection.execute(query):
            if name not in self.records:
                self.records[name] = SubmissionState.model_validate_json(record, context=LENIENT)
                self.stage_inputs[name] = handover
                self._as_loaded[name] = _StoredRow(record, handover)
