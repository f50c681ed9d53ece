"""Folds a whole life cycle into an empty database, whichever versions wrote it."""

import pickle
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from tempfile import TemporaryFile

from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.events import Configured
from tiltyard_bus.messages import StoredMessage
from tiltyard_manager.projector import Projector
from tiltyard_upgrade.life_cycle.announcements import TODAYS_RULES, Announcements
from tiltyard_upgrade.life_cycle.old_fold import OldFold

Apply = Callable[[list[StoredMessage]], Awaitable[None]]


@asynccontextmanager
async def replaying_life_cycle(connection: AsyncConnection, configured: Configured) -> AsyncIterator[Apply]:
    """Yields the function that takes each batch. An old event's answer comes after it, so old batches wait on disk."""
    projector = Projector(configured, None)
    announcements = Announcements()
    waiting = 0
    with TemporaryFile() as spool:

        async def apply(messages: list[StoredMessage]) -> None:
            nonlocal waiting
            if waiting or announcements.first_rules is None:
                announcements.note(messages)
            if announcements.first_rules == TODAYS_RULES and not waiting:
                await projector.apply(connection, messages)
            else:
                pickle.dump(messages, spool)
                waiting += 1

        yield apply
        if waiting:
            spool.seek(0)
            fold = OldFold(connection, announcements, configured, None)
            await fold.begin()
            for _ in range(waiting):
                await fold.apply(pickle.load(spool))
