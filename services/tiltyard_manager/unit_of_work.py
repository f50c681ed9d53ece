"""The part of the tables that one batch of events touches: read at most once, changed in memory, written together."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import ColumnElement, Table, bindparam, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.events import Configured
from tiltyard.ratings import RatingPoint
from tiltyard.records import LogEntry, Record, Status
from tiltyard.validation import LENIENT
from tiltyard_db.queries import Answer, all_statuses, retirement_paused
from tiltyard_db.tables import answers, folded_events, logs, manager_cursor, rating_history, retirement, submissions

LIVE = (Status.PENDING, Status.DEPLOYED, Status.INACTIVE)


class UnitOfWork:
    def __init__(self, connection: AsyncConnection) -> None:
        self.records: dict[str, Record] = {}
        self.handovers: dict[str, str | None] = {}
        self.lines: list[tuple[str, LogEntry]] = []
        self.points: list[tuple[str, RatingPoint]] = []
        self._connection = connection
        self._stored: dict[str, dict[str, Any]] = {}
        self._sought: set[str] = set()
        self._slugs: dict[str, str] = {}
        self._has_live = False
        self._deployed: set[str] | None = None
        self._new_events: list[str] = []
        self._new_answers: list[Answer] = []

    async def prefetch(self, event_ids: Collection[str], request_ids: Collection[str], names: Collection[str]) -> None:
        self._folded = await self._among(folded_events, event_ids)
        self._answered = await self._among(answers, request_ids)
        await self.named(names)

    def is_new(self, event_id: str) -> bool:
        """True only once for each id. The stream itself forgets ids after two minutes."""
        if new := event_id not in self._folded:
            self._folded.add(event_id)
            self._new_events.append(event_id)
        return new

    def is_answered(self, request_id: str) -> bool:
        return request_id in self._answered

    def answer(self, answer: Answer) -> None:
        self._answered.add(answer.request_id)
        self._new_answers.append(answer)

    async def named(self, names: Iterable[str | None]) -> dict[str, Record]:
        wanted = [name for name in names if name]
        if missing := {name for name in wanted if name not in self.records and name not in self._sought}:
            self._sought |= missing
            await self._load(submissions.c.submission_id.in_(missing))
        return {name: self.records[name] for name in wanted if name in self.records}

    async def live(self) -> dict[str, Record]:
        if not self._has_live:
            self._has_live = True
            await self._load(submissions.c.status.in_([status.value for status in LIVE]))
        return {name: self.records[name] for name in sorted(self.records) if self.records[name].status in LIVE}

    async def deployed_among(self, names: Iterable[str]) -> set[str]:
        if self._deployed is None:
            self._deployed = set(await all_statuses(self._connection, Status.DEPLOYED))
        known = self.records
        return {n for n in names if (known[n].status is Status.DEPLOYED if n in known else n in self._deployed)}

    async def count_of(self, slug: str) -> int:
        stored = await self._connection.scalar(select(func.count()).where(submissions.c.slug == slug))
        return (stored or 0) + sum(other == slug for other in self._slugs.values())

    def add(self, record: Record, slug: str) -> None:
        self.records[record.submission_id], self._slugs[record.submission_id] = record, slug

    async def paused(self) -> bool:
        return await retirement_paused(self._connection)

    async def pause(self, paused: bool) -> None:
        await self._connection.execute(update(retirement).values(paused=paused))

    async def configured(self) -> Configured | None:
        kept = await self._connection.scalar(select(manager_cursor.c.configured))
        return Configured.model_validate_json(kept) if kept else None

    async def configure(self, configured: Configured) -> None:
        await self._connection.execute(update(manager_cursor).values(configured=configured.model_dump_json()))

    async def save(self, position: int) -> None:
        new, changed = [], []
        for name, record in self.records.items():
            row = {"record": record.model_dump_json(exclude_computed_fields=True), "handover": self.handovers.get(name)}
            about = {"status": record.status.value, "changed": position}
            if name in self._slugs:
                new.append(
                    row | about | {"submission_id": name, "slug": self._slugs[name], "owner": record.developer_uid}
                )
            elif row != self._stored[name]:
                changed.append(row | about | {"name": name})
        writes: list[tuple[Any, list[dict[str, Any]]]] = [
            (insert(folded_events), [{"event_id": event_id} for event_id in self._new_events]),
            (insert(answers), [vars(answer) for answer in self._new_answers]),
            (insert(submissions), new),
            (update(submissions).where(submissions.c.submission_id == bindparam("name")), changed),
            (insert(rating_history), [{"submission_id": n, "point": p.model_dump_json()} for n, p in self.points]),
            (insert(logs), await self._numbered_lines()),
        ]
        for statement, rows in writes:
            if rows:
                await self._connection.execute(statement, rows)

    async def _numbered_lines(self) -> list[dict[str, Any]]:
        counts, rows = Counter[str](), []
        if names := {name for name, _ in self.lines if name not in self._slugs}:
            query = select(logs.c.submission_id, func.max(logs.c.line) + 1).where(logs.c.submission_id.in_(names))
            counts.update(
                {row[0]: row[1] for row in await self._connection.execute(query.group_by(logs.c.submission_id))}
            )
        for name, line in self.lines:
            rows.append({"submission_id": name, "line": counts[name], **vars(line)})
            counts[name] += 1
        return rows

    async def _among(self, table: Table, keys: Collection[str]) -> set[str]:
        [key] = table.primary_key
        return set(await self._connection.scalars(select(key).where(key.in_(keys)))) if keys else set()

    async def _load(self, condition: ColumnElement[bool]) -> None:
        query = select(*submissions.c["submission_id", "record", "handover"]).where(condition)
        for name, record, handover in await self._connection.execute(query):
            if name not in self.records:
                self.records[name] = Record.model_validate_json(record, context=LENIENT)
                self.handovers[name], self._stored[name] = handover, {"record": record, "handover": handover}
