"""A change and the event that announces it are written in one transaction. The relay publishes them."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NoReturn, Self

from sqlalchemy import Table, delete, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.events import Event, EventData
from tiltyard_bus import Bus
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_db.database import Database
from tiltyard_metrics import OUTBOX_AGE
from tiltyard_tasks import Wakeup, all_of, keep_doing

BATCH = 256
GATHER = 0.05


@dataclass(frozen=True)
class OutboxMessage:
    subject: str
    body: bytes
    message_id: str
    submission_id: str | None = None
    ends_run: int | None = None
    """This run of the submission is marked as ended before the message is published."""

    @classmethod
    def of(cls, event: Event[EventData], ends_run: int | None = None) -> Self:
        return cls(event.type, event.encode(), event.id, event.subject, ends_run)


class Outbox:
    def __init__(self, database: Database, table: Table, *, in_order: bool = True) -> None:
        """Where order does not matter, messages gather for a moment and go out together, which costs far less."""
        self._in_order = in_order
        self.wakeup = Wakeup()
        self._database = database
        self._table = table
        self._sending_since: float | None = None

    async def add(self, connection: AsyncConnection, messages: Sequence[OutboxMessage]) -> None:
        """Ring `wakeup` once the transaction has been committed."""
        if messages:
            await connection.execute(insert(self._table), [asdict(message) for message in messages])

    async def relay(self, bus: Bus) -> NoReturn:
        ended = await EndedRuns.open(bus)
        OUTBOX_AGE.labels(bus.service).set_function(self._seconds_blocked)
        await keep_doing("publish the outbox", lambda: self._publish(bus, ended), pause=0 if self._in_order else GATHER)

    def _seconds_blocked(self) -> float:
        return time.monotonic() - self._sending_since if self._sending_since else 0.0

    async def _publish(self, bus: Bus, ended: EndedRuns) -> None:
        async with self._database.read() as connection:
            rows = (await connection.execute(select(self._table).order_by(self._table.c.id).limit(BATCH))).all()

        async def send(row: Any) -> None:
            if row.ends_run:
                await ended.mark(row.submission_id, row.ends_run)
            await bus.publish_raw(row.subject, row.body, row.message_id)

        self._sending_since = self._sending_since or time.monotonic()
        if self._in_order:
            for row in rows:
                await send(row)
        else:
            await all_of(map(send, rows))
        self._sending_since = None
        if rows:
            async with self._database.write() as connection:
                await connection.execute(delete(self._table).where(self._table.c.id.in_([row.id for row in rows])))
        else:
            await self.wakeup.wait(at_most=1.0)
