"""At the manager's first start, folds the old events that the earlier version had not reached."""

from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.events import Configured, new_event
from tiltyard_bus import Bus
from tiltyard_bus.history import last_sequence, read_batches
from tiltyard_bus.messages import StoredMessage, readable
from tiltyard_bus.streams import LIFE_CYCLE
from tiltyard_db import open_database
from tiltyard_db.fold import advance
from tiltyard_db.outbox import Outbox
from tiltyard_db.queries import stored_configuration
from tiltyard_db.tables import manager_cursor, manager_outbox
from tiltyard_manager.configuration import configuration_of
from tiltyard_service import Context
from tiltyard_upgrade.life_cycle.announcements import TODAYS_RULES, Announcements, rules_of
from tiltyard_upgrade.life_cycle.old_fold import OldFold


async def fold_old_events(context: Context) -> None:
    bus = context.bus
    async with open_database(context.settings) as database:
        async with database.read() as connection:
            if await _rules_in_force(connection, bus) >= TODAYS_RULES:
                return
        # The old rules end at this event, here as in a replay, whatever other processes publish meanwhile.
        configured = configuration_of(context.settings)
        await bus.emit(configured)
        end = await last_sequence(bus, LIFE_CYCLE)
        announcements = Announcements()
        async for messages in read_batches(bus, LIFE_CYCLE, through=end):
            announcements.note(messages)
        async with database.write() as connection:
            cursor = (await connection.execute(select(manager_cursor).with_for_update())).one()
            if await _rules_in_force(connection, bus) >= TODAYS_RULES:
                return  # Another manager has done it meanwhile.
            fold = OldFold(connection, announcements, configured, Outbox(database, manager_outbox))
            await fold.begin()
            position = cursor.position
            async for messages in read_batches(bus, LIFE_CYCLE, after=min(position - cursor.base, end), through=end):
                messages = [replace(message, base=cursor.base) for message in messages]
                await fold.apply(messages)
                await advance(connection, manager_cursor, position, messages[-1])
                position = messages[-1].position
            if await _rules_in_force(connection, bus) < TODAYS_RULES:
                # The database is ahead of a stream that was lost, or that is new after the replay of an export.
                event = new_event(configured, bus.service)
                missed = StoredMessage(LIFE_CYCLE.name, position + 1, event.time, event.type, event.encode(), {})
                await fold.apply([missed])


async def _rules_in_force(connection: AsyncConnection, bus: Bus) -> int:
    """An empty database starts under the stream's first rules."""
    if in_force := await stored_configuration(connection):
        return rules_of(in_force)
    async for messages in read_batches(bus, LIFE_CYCLE, subject=Configured.TYPE):
        for event in filter(None, map(readable, messages)):
            if isinstance(event.data, Configured):
                return rules_of(event.data)
    return TODAYS_RULES
