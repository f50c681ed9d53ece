"""Every record, for the views that span them all. Only those that the manager has changed are read again."""

import asyncio

from tiltyard.states import SubmissionState
from tiltyard_db import Database
from tiltyard_db.queries import manager_position, records_changed


class RecordCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._position = -1
        self._records: dict[str, SubmissionState] = {}
        self._lock = asyncio.Lock()

    async def current(self) -> dict[str, SubmissionState]:
        """Oldest first. It is the same object until a record changes, and so is each record."""
        async with self._lock, self._database.read() as connection:
            position = await manager_position(connection)
            if position != self._position:
                if changed := await records_changed(connection, self._position):
                    self._records = self._records | changed
                self._position = position
        return self._records
