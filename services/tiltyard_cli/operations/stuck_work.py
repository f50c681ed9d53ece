"""Finds a fold or an outbox that is stuck, from the outside: by the database and the streams alone."""

import asyncio
from datetime import UTC, datetime

from sqlalchemy import func, select

from tiltyard_bus import Bus
from tiltyard_bus.history import first_message_after
from tiltyard_bus.streams import LIFE_CYCLE, VOTES
from tiltyard_db import Database, blockage, tables

WATCH_SECONDS = 3.0
_FOLDS = {"deployment-manager": (LIFE_CYCLE, tables.manager_cursor), "rater": (VOTES, tables.rater_cursor)}
_OUTBOXES = {"deployment-manager": tables.manager_outbox, "gateway": tables.gateway_outbox}


async def find_stuck_work(bus: Bus, database: Database) -> list[str]:
    """Describes each one that has work waiting, and does not move while it is watched."""
    before = await _waiting_work(bus, database)
    if not before:
        return []
    await asyncio.sleep(WATCH_SECONDS)
    return [work for work in await _waiting_work(bus, database) if work in before]


async def _waiting_work(bus: Bus, database: Database) -> list[str]:
    found = []
    async with database.read() as connection:
        for service, (stream, cursor) in _FOLDS.items():
            last_read = await connection.scalar(select(cursor.c.position - cursor.c.base)) or 0
            first = await first_message_after(bus, stream, last_read)
            if first and (datetime.now(UTC) - first.time).total_seconds() > blockage.STUCK_AFTER:
                found.append(f"The {service} is stuck before event {first.sequence} of {stream.name}.")
        for service, outbox in _OUTBOXES.items():
            if oldest := await connection.scalar(select(func.min(outbox.c.id))):
                found.append(f"The {service} does not publish row {oldest} of its outbox.")
    return found
