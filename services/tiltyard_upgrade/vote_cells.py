"""Version 0.1.0 counted votes without their lengths. A recount would add those, but could change the ratings."""

from sqlalchemy import exists, select

from tiltyard_db import open_database
from tiltyard_db.tables import pair_counts, rater_cursor, vote_cells
from tiltyard_rater.projector import add_cells, cells_of_history
from tiltyard_service import Context

_HAS_VOTES = exists().where(pair_counts.c.wins + pair_counts.c.losses + pair_counts.c.ties > 0)
_LACKS_CELLS = select(_HAS_VOTES & ~exists(select(vote_cells)))


async def fill_in_cells(context: Context) -> None:
    async with open_database(context.settings) as database:
        async with database.snapshot() as connection:
            if not await connection.scalar(_LACKS_CELLS):
                return
            cursor = (await connection.execute(select(rater_cursor))).one()
        cells = await cells_of_history(context.bus, context.settings.voter_cap, through=cursor.position - cursor.base)
        async with database.write() as connection:
            await connection.execute(select(rater_cursor).with_for_update())
            if await connection.scalar(_LACKS_CELLS):  # Another rater may have done it meanwhile.
                await add_cells(connection, cells)
