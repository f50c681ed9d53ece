"""Folds a stream into tables. Each message counts exactly once, however many copies of the service run or crash."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from sqlalchemy import Table, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard_bus import Bus
from tiltyard_bus.decoding import Stored
from tiltyard_bus.following import follow
from tiltyard_bus.streams import Stream
from tiltyard_db.database import Database
from tiltyard_tasks import keep_doing

Apply = Callable[[AsyncConnection, list[Stored]], Awaitable[None]]


async def fold(
    bus: Bus,
    stream: Stream,
    database: Database,
    cursor: Table,
    apply: Apply,
    committed: Callable[[], None],
    gather: float = 0.0,
) -> NoReturn:
    """The cursor moves by compare-and-set, in the same transaction as the changes that `apply` makes.

    Once it has caught up, it lets messages gather for `gather` seconds, so that they share a transaction.
    """

    async def catch_up() -> None:
        async with database.read() as connection:
            position: int = (await connection.execute(select(cursor.c.position))).scalar_one()
        async with follow(bus, stream.name, after=position) as follower:
            while True:
                if not (messages := await follower.next_batch()):
                    continue
                move = update(cursor).where(cursor.c.position == position).values(position=messages[-1].sequence)
                async with database.write() as connection:
                    if not (await connection.execute(move)).rowcount:
                        return  # Another copy got there first: start again from where it is.
                    await apply(connection, messages)
                position = messages[-1].sequence
                committed()
                if gather and not follower.backlog:
                    await asyncio.sleep(gather)
                    await follower.count_backlog()

    await keep_doing(f"read {stream.name}", catch_up, pause=0.1)
