"""Reads the manager's answers for all the requests that wait for one, in one query at a time.

With a query for each, a burst of requests would keep the machine too busy for the manager to answer them.
"""

import asyncio

from sqlalchemy import select

from tiltyard_db import Database
from tiltyard_db.queries import Answer
from tiltyard_db.tables import answers


class AnswerReader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._reading = asyncio.Lock()
        self._wanted: set[str] = set()
        self._next_read: asyncio.Task[dict[str, Answer]] | None = None

    async def find(self, request_id: str) -> Answer | None:
        self._wanted.add(request_id)
        if self._next_read is None:
            self._next_read = asyncio.create_task(self._read_wanted())
        found = await asyncio.shield(self._next_read)  # One caller who hangs up must not cancel it for the others.
        return found.get(request_id)

    async def _read_wanted(self) -> dict[str, Answer]:
        async with self._reading:
            # Whoever asks from now on joins the read after this one.
            wanted = self._wanted
            self._wanted = set()
            self._next_read = None
            async with self._database.read() as connection:
                rows = await connection.execute(select(answers).where(answers.c.request_id.in_(wanted)))
        return {row.request_id: Answer(*row) for row in rows}
