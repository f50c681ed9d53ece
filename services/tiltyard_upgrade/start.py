"""What a process does before it runs services. Any number of processes may do it at once.

Each part is imported only by the processes that need it, so that a stage worker never loads SQLAlchemy.
"""

from collections.abc import Awaitable, Callable, Collection
from functools import partial

import structlog
from pydantic import BaseModel

from tiltyard.errors import TiltyardError
from tiltyard_artifacts import open_artifacts
from tiltyard_bus import Bus
from tiltyard_bus.buckets import Bucket
from tiltyard_service import Context
from tiltyard_upgrade.buckets import upgrade_buckets

log = structlog.get_logger()


class _Done(BaseModel):
    """A step's key in the bucket `upgrades`."""


async def upgrade(context: Context, services: Collection[str]) -> None:
    """Bring what these services have stored into today's form."""
    if {"deployment-manager", "rater", "gateway"}.intersection(services):
        from tiltyard_upgrade.database import upgrade_database

        await upgrade_database(context.settings)
    await _once(context.bus, "buckets", partial(upgrade_buckets, context.bus))
    if {"quantizer", "uploader", "deployer"}.intersection(services):  # Only these are sure to reach the store.
        from tiltyard_upgrade.tied_heads import untie_heads

        async with open_artifacts(context.settings) as artifacts:
            try:
                await _once(context.bus, "tied-heads", partial(untie_heads, artifacts))
            except TiltyardError as error:  # The services wait out the store's outage, or say what it refuses.
                log.warning("Cannot check the stored artifacts; the next start will", error=str(error))
    if "deployment-manager" in services:
        from tiltyard_upgrade.life_cycle.first_start import fold_old_events

        await fold_old_events(context)
    if "rater" in services:
        from tiltyard_upgrade.vote_cells import fill_in_cells

        await fill_in_cells(context)


async def _once(bus: Bus, name: str, step: Callable[[], Awaitable[None]]) -> None:
    """Processes that start together, or after a crash, may each take the step, so it must bear repeating."""
    done = await Bucket.open(bus, "upgrades", _Done)
    if await done.get(name) is None:
        await step()
        await done.put(name, _Done())
