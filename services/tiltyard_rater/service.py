"""Takes `battle.voted`, `battle.voided` and `battle.turns_counted`. Emits `score.rating`, `score.rating_withdrawn`
and `score.turns`.
"""

from functools import partial

from tiltyard_bus.protocols.fits import FIT
from tiltyard_bus.streams import VOTES
from tiltyard_db import open_database
from tiltyard_db.fold import fold
from tiltyard_db.tables import rater_cursor
from tiltyard_process.tasks import keep_doing, until_first_ends
from tiltyard_rater.fits import FitCache
from tiltyard_rater.projector import apply_votes
from tiltyard_rater.publisher import RatingPublisher
from tiltyard_service import Context


async def run(context: Context) -> None:
    async with open_database(context.settings) as database:
        publisher = RatingPublisher(context, database)
        count_votes = partial(apply_votes, context.bus, context.settings.voter_cap)
        await FIT.serve(context.bus, FitCache(database).answer)
        context.checks.append(database.check)
        context.started.set()
        await until_first_ends(
            fold(
                context.bus,
                VOTES,
                database,
                rater_cursor,
                count_votes,
                publisher.wakeup.ring,
                gather=context.settings.rating_interval / 4,
                checks=context.checks,
            ),
            keep_doing("announce the ratings", publisher.step),
        )
