"""Counts all the votes again. If the stream has lost some, it does so only when told to do without them."""

from tiltyard.errors import TiltyardError
from tiltyard_bus.history import last_sequence, read_batches
from tiltyard_bus.streams import VOTES
from tiltyard_cli.operations.completeness import CompletenessCheck
from tiltyard_db import open_database
from tiltyard_rater.rebuild import recount
from tiltyard_service import Context
from tiltyard_upgrade.events import upcast
from tiltyard_upgrade.start import upgrade


async def rebuild_ratings(context: Context, *, partial: bool = False) -> int:
    """Returns the number of events that were counted."""
    if not context.settings.has_database:
        raise TiltyardError(f"{context.settings.home} has no database. Set TILTYARD_HOME or TILTYARD_DATABASE_URL.")
    end = await last_sequence(context.bus, VOTES)
    if not partial:
        await _require_every_vote(context, end)
    context.bus.upcast = upcast
    await upgrade(context, ["rater"])
    async with open_database(context.settings) as database:
        await recount(context, database)
    return end


async def _require_every_vote(context: Context, end: int) -> None:
    completeness = CompletenessCheck(
        "A rebuild would lose those votes, so nothing was changed. "
        "To count only the votes that are left, pass --partial."
    )
    async for messages in read_batches(context.bus, VOTES, through=end):
        completeness.check(messages)
    completeness.finish(end)
