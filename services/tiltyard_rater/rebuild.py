"""Counts all the votes again, in place. The old ratings stand until the new ones are complete."""

import asyncio
from dataclasses import fields
from functools import partial
from typing import get_args

import structlog
from sqlalchemy import delete, or_, select, update

from tiltyard.ratings import VoteKind
from tiltyard_arena.pair_counts import TURN_COLUMNS, PairCount, VoterCount
from tiltyard_bus.history import last_sequence
from tiltyard_bus.streams import VOTES
from tiltyard_db import Database
from tiltyard_db.fold import fold, rewind
from tiltyard_db.tables import counted_battles, pair_counts, rater_cursor, voided_battles, vote_cells, voter_counts
from tiltyard_process.tasks import until_first_ends
from tiltyard_rater.pacing import Scope
from tiltyard_rater.projector import add_cells, apply_votes, cells_of_history
from tiltyard_rater.publisher import RatingPublisher
from tiltyard_service import Context

log = structlog.get_logger()


async def recount(context: Context, database: Database) -> None:
    """Count the votes again, beside a running rater or without one. If this is interrupted, the rater finishes it."""
    await _start_recount(context, database)

    async def wait_until_counted() -> None:
        while True:
            async with database.read() as connection:
                if await connection.scalar(select(rater_cursor.c.position >= rater_cursor.c.recounted)):
                    return
            await asyncio.sleep(0.1)

    count_votes = partial(apply_votes, None, context.settings.voter_cap)
    await until_first_ends(
        wait_until_counted(), fold(context.bus, VOTES, database, rater_cursor, count_votes, lambda: None)
    )
    for kind in get_args(VoteKind):
        await RatingPublisher(context, database).announce(kind, Scope.EVERYTHING)


async def repair_negative_counts(context: Context, database: Database) -> None:
    """Have the fold count again if an earlier version applied a void that this one refuses. Its ratings had stopped."""
    if await _has_negative_count(database):
        log.warning("A count of votes is negative, so all the votes are counted again")
        await _start_recount(context, database)


async def _has_negative_count(database: Database) -> bool:
    async with database.read() as connection:
        for table, count_type in ((pair_counts, PairCount), (voter_counts, VoterCount)):
            of_votes = [field.name for field in fields(count_type) if field.name not in TURN_COLUMNS]
            is_negative = or_(*(table.c[name] < 0 for name in of_votes))
            if await connection.scalar(select(1).select_from(table).where(is_negative).limit(1)):
                return True
    return False


async def fill_in_cells(context: Context, database: Database) -> None:
    """Enter the lengths of the votes that an earlier version counted. A recount could change their ratings."""
    async with database.read() as connection:
        cursor = (await connection.execute(select(rater_cursor))).one()
    if not cursor.without_cells:
        return
    cells = await cells_of_history(context.bus, context.settings.voter_cap, through=cursor.without_cells - cursor.base)
    claim = update(rater_cursor).filter_by(without_cells=cursor.without_cells).values(without_cells=0)
    async with database.write() as connection:
        if (await connection.execute(claim)).rowcount:
            await add_cells(connection, cells)


async def _start_recount(context: Context, database: Database) -> None:
    end = await last_sequence(context.bus, VOTES)
    async with database.write() as connection:
        position = (await connection.execute(select(rater_cursor.c.position).with_for_update())).scalar_one()
        for table in (pair_counts, vote_cells, voter_counts, counted_battles, voided_battles):
            await connection.execute(delete(table))
        await rewind(connection, rater_cursor, position)
        await connection.execute(update(rater_cursor).values(recounted=rater_cursor.c.base + end, without_cells=0))
