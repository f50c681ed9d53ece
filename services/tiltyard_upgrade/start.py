"""What a process does before it runs services. Any number of processes may do it at once."""

from collections.abc import Collection

from tiltyard_service import Context

_WITH_DATABASE = {"deployment-manager", "rater", "gateway"}


async def upgrade(context: Context, services: Collection[str]) -> None:
    """Bring what these services have stored into today's form."""
    if _WITH_DATABASE.intersection(services):
        from tiltyard_upgrade.database import upgrade_database  # A stage worker never imports SQLAlchemy.

        await upgrade_database(context.settings)
    if "deployment-manager" in services:
        from tiltyard_upgrade.life_cycle.first_start import fold_old_events

        await fold_old_events(context)
