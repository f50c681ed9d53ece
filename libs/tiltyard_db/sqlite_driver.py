"""aiosqlite, with one trip to the connection's thread for each statement.

By itself it makes a trip to open the cursor, to execute, to fetch and to close, and each costs more than a short query.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, Self

import aiosqlite


class _Cursor:
    """What SQLAlchemy uses of a cursor. The real one is opened, read to its end and closed within the one trip."""

    def __init__(self, connection: "_Connection") -> None:
        self.description: Any = None
        self.rowcount = -1
        self.lastrowid: int | None = None
        self._connection = connection
        self._rows: list[Any] = []

    async def __aenter__(self) -> Self:
        return self

    async def execute(self, statement: str, parameters: Any = ()) -> None:
        await self._connection.with_cursor(lambda cursor: self._keep_result(cursor.execute(statement, parameters)))

    async def executemany(self, statement: str, parameters: Any) -> None:
        await self._connection.with_cursor(lambda cursor: self._keep_result(cursor.executemany(statement, parameters)))

    async def fetchall(self) -> list[Any]:
        return self._rows

    async def close(self) -> None:
        self._rows = []

    def _keep_result(self, cursor: sqlite3.Cursor) -> None:
        self._rows = cursor.fetchall()
        self.description, self.rowcount, self.lastrowid = cursor.description, cursor.rowcount, cursor.lastrowid


class _Connection(aiosqlite.Connection):
    def cursor(self) -> _Cursor:  # type: ignore[override]
        return _Cursor(self)

    async def with_cursor(self, use: Callable[[sqlite3.Cursor], None]) -> None:
        def in_thread() -> None:
            with closing(self._conn.cursor()) as cursor:
                use(cursor)

        await self._execute(in_thread)  # type: ignore[no-untyped-call]

    async def rollback(self) -> None:
        """SQLAlchemy calls it after every read, too."""
        if self.in_transaction:
            await super().rollback()


def connect(file: str, **options: Any) -> aiosqlite.Connection:
    connection = _Connection(partial(sqlite3.connect, file, **options), iter_chunk_size=1)
    connection._thread.daemon = True  # As SQLAlchemy has it, so that an open connection never holds up an exit.
    return connection
