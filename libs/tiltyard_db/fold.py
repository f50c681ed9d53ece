"""Folds a stream into tables. Each message counts exactly once, however many copies of the service run or crash."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn

import structlog
from sqlalchemy import Row, Table, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.events import HistoryLost, VoteHistoryLost
from tiltyard_bus import Bus
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.ordered_consumer import StreamTruncated, open_ordered_consumer
from tiltyard_bus.streams import VOTES, Stream
from tiltyard_db.blockage import Blockage
from tiltyard_db.database import Database
from tiltyard_process.metrics import FOLD_AGE, QUEUE_DEPTH
from tiltyard_process.tasks import keep_doing

log = structlog.get_logger()

Apply = Callable[[AsyncConnection, list[StoredMessage]], Awaitable[None]]


async def fold(
    bus: Bus,
    stream: Stream,
    database: Database,
    cursor: Table,
    apply: Apply,
    committed: Callable[[], None],
    gather: float = 0.0,
    checks: list[Callable[[], Awaitable[object]]] | None = None,
) -> NoReturn:
    """The cursor moves by compare-and-set, in the same transaction as the changes that `apply` makes.

    Once it has caught up, it lets messages gather for `gather` seconds, so that they share a transaction.
    It adds a readiness check to `checks`, which fails while the fold is stuck.
    """
    blockage = Blockage(f"apply the events of {stream.name}")
    if checks is not None:
        checks.append(blockage.check)
        FOLD_AGE.labels(bus.service).set_function(blockage.seconds)

    async def read_on(at: Row[Any]) -> None:
        position = at.position
        last_read = at.position - at.base
        verified = last_read == 0
        # The last message that was read comes again, to show that this is still the same stream.
        async with open_ordered_consumer(bus, stream.name, after=max(last_read - 1, 0)) as consumer:
            if consumer.last < last_read:
                raise StreamTruncated
            while True:
                messages = await consumer.next_batch()
                QUEUE_DEPTH.labels(bus.service, stream.name).set(consumer.backlog)
                if messages and not verified:
                    messages = _without_last_read(messages, last_read, at.mark)
                    verified = True
                if not messages:
                    if not consumer.backlog:
                        blockage.clear()  # Another copy has applied what this one could not.
                    continue
                if at.base:
                    messages = [replace(message, base=at.base) for message in messages]
                with blockage.step():
                    async with database.write() as connection:
                        if not await advance(connection, cursor, position, messages[-1]):
                            return  # Another copy got there first: start again from where it is.
                        await apply(connection, messages)
                position = messages[-1].position
                committed()
                if gather and not consumer.backlog:
                    await asyncio.sleep(gather)
                    await consumer.count_backlog()

    async def catch_up() -> None:
        async with database.read() as connection:
            at = (await connection.execute(select(cursor))).one()
        try:
            await read_on(at)
        except StreamTruncated:
            log.error("The stream has lost events that were read. Reading what it has now", stream=stream.name)
            await bus.emit(VoteHistoryLost() if stream is VOTES else HistoryLost(), cause=str(at.position))
            async with database.write() as connection:
                await rewind(connection, cursor, at.position)

    await keep_doing(f"read {stream.name}", catch_up, pause=0.1)


def _without_last_read(messages: list[StoredMessage], sequence: int, time: datetime | None) -> list[StoredMessage]:
    """Drops the message that was read before, after checking by its time that it is the same one."""
    if messages[0].sequence != sequence:
        return messages  # It has been deleted from the stream.
    if time is not None and messages[0].time != time:
        raise StreamTruncated
    return messages[1:]


async def advance(connection: AsyncConnection, cursor: Table, position: int, last: StoredMessage) -> bool:
    """Moves the cursor past `last`, unless someone else has moved it from `position`."""
    move = update(cursor).where(cursor.c.position == position).values(position=last.position, mark=last.time)
    return bool((await connection.execute(move)).rowcount)


async def rewind(connection: AsyncConnection, cursor: Table, position: int) -> None:
    """Moves the cursor to the stream's start. The position still grows, so every running copy notices."""
    start = {"position": position + 1, "base": position + 1, "mark": None}
    await connection.execute(update(cursor).where(cursor.c.position == position).values(start))
