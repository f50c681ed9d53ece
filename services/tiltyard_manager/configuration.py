"""Keeps the fold under the settings of a manager that is running.

The fold decides by the last `action.configured`, so that a replay decides the same. Each manager announces its settings
when it starts, and again if it finds others in force whose manager has gone. Two that run together do not compete.
"""

import hashlib

from nats.aio.msg import Msg
from nats.errors import NoRespondersError
from sqlalchemy import select

from tiltyard.events import Configured
from tiltyard.policy import Policy
from tiltyard.states import Stage
from tiltyard_arena.stages import SCORERS
from tiltyard_bus import Bus
from tiltyard_bus.connection import nats_errors
from tiltyard_bus.history import last_sequence
from tiltyard_bus.streams import LIFE_CYCLE
from tiltyard_db import Database
from tiltyard_db.queries import stored_configuration
from tiltyard_db.tables import manager_cursor
from tiltyard_process.settings import Settings

PING_TIMEOUT = 5.0


def configuration_of(settings: Settings) -> Configured:
    enabled = {Stage.FAMILY_FRIENDLY: settings.ff_samples > 0, Stage.PROFILE: settings.profile_requests > 0}
    scorers = [stage for stage in SCORERS if enabled.get(stage, True)]
    return Configured(**settings.model_dump(include=set(Policy.model_fields)), scorers=scorers)


def _ping_subject(configured: Configured) -> str:
    """Where the managers with these settings answer a ping."""
    return f"tiltyard.manager.{hashlib.sha256(configured.model_dump_json().encode()).hexdigest()[:32]}"


class ConfigurationAnnouncer:
    def __init__(self, bus: Bus, database: Database, settings: Settings) -> None:
        self._bus = bus
        self._database = database
        self._own = configuration_of(settings)

    async def announce(self) -> None:
        async def answer_ping(request: Msg) -> None:
            await request.respond(b"")

        with nats_errors():
            await self._bus.nats.subscribe(_ping_subject(self._own), cb=answer_ping)
        await self._bus.emit(self._own)

    async def restore_if_orphaned(self) -> None:
        async with self._database.snapshot() as connection:
            in_force = await stored_configuration(connection)
            cursor = (await connection.execute(select(manager_cursor))).one()
        if in_force is None or in_force == self._own:
            return
        # While the fold is behind, our own announcement may still be on its way.
        caught_up = cursor.position - cursor.base >= await last_sequence(self._bus, LIFE_CYCLE)
        if caught_up and not await self._has_manager(in_force):
            await self._bus.emit(self._own, cause=_ping_subject(self._own), ordinal=cursor.position)

    async def _has_manager(self, configured: Configured) -> bool:
        with nats_errors():
            try:
                await self._bus.nats.request(_ping_subject(configured), b"", timeout=PING_TIMEOUT)
            except NoRespondersError:
                return False
        return True
