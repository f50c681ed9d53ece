"""Opens the database and brings its schema up to date. Any number of processes may do so at once."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import asyncpg
from filelock import AsyncFileLock
from sqlalchemy import URL, Table, event, exc, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from tiltyard.errors import PermanentError, TransientError, one_line
from tiltyard_db.upgrade import migrate
from tiltyard_settings import Settings
from tiltyard_tasks import honouring_cancellation

_DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+asyncpg", "postgres": "postgresql+asyncpg"}


class Database:
    def __init__(self, engine: AsyncEngine) -> None:
        self._engine = engine
        self._reader = engine.execution_options(isolation_level="AUTOCOMMIT")
        # SQLite has one writer at a time, and waits for its turn by sleeping. Queueing here is quicker.
        self._writing: AbstractAsyncContextManager[Any] = asyncio.Lock() if engine.name == "sqlite" else nullcontext()

    @asynccontextmanager
    async def read(self) -> AsyncIterator[AsyncConnection]:
        with self._translated():
            async with self._reader.connect() as connection:
                yield connection

    @asynccontextmanager
    async def write(self) -> AsyncIterator[AsyncConnection]:
        """One transaction, committed when the block ends."""
        with self._translated():
            async with self._writing, self._engine.begin() as connection:
                if self._engine.name == "sqlite":
                    # A deferred transaction that reads and then writes would lose other processes' updates.
                    await connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection

    async def check(self) -> None:
        async with self.read() as connection:
            await connection.execute(text("SELECT 1"))

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            with honouring_cancellation():
                yield
        except (exc.IntegrityError, exc.ProgrammingError):
            raise
        except (
            exc.DBAPIError,
            exc.TimeoutError,
            OSError,
            asyncpg.PostgresError,
            asyncpg.InterfaceError,
            sqlite3.Error,
        ) as error:
            cause = one_line(getattr(error, "orig", None) or error)
            place = self._engine.url.render_as_string(hide_password=True).partition("?")[0]
            raise TransientError(f"The database at {place} is not answering ({cause})") from error


@asynccontextmanager
async def open_database(settings: Settings, *, migrating: bool = True) -> AsyncIterator[Database]:
    url = _url(settings)
    one_opener: AbstractAsyncContextManager[Any] = nullcontext()
    if url.get_backend_name() == "sqlite":
        Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
        engine = create_async_engine(url, connect_args={"timeout": 30, "isolation_level": None})
        event.listen(engine.sync_engine, "connect", _use_write_ahead_log)
        one_opener = AsyncFileLock(f"{url.database}.lock")  # The switch to WAL ignores the busy timeout.
    else:
        engine = create_async_engine(url, pool_pre_ping=True, connect_args={"timeout": 10, "command_timeout": 60})
    try:
        database = Database(engine)
        if migrating:
            async with one_opener, database.write() as connection:
                await connection.run_sync(migrate)
        yield database
    finally:
        await engine.dispose()


def _url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create(_DRIVERS["sqlite"], database=str(settings.home / "tiltyard.db"))
    try:
        url = make_url(settings.database_url.get_secret_value())
        url = url.set(drivername=_DRIVERS[url.get_backend_name()])
    except (exc.ArgumentError, KeyError, ValueError):
        url = None
    if url is None or not url.database:
        raise PermanentError("TILTYARD_DATABASE_URL should be postgresql://user:password@host/name or sqlite:///path")
    if "sslmode" in url.query:  # libpq's name, which hosted databases hand out, for asyncpg's `ssl`.
        url = url.difference_update_query(["sslmode"]).update_query_dict({"ssl": str(url.query["sslmode"])})
    return url


def _use_write_ahead_log(connection: Any, _: Any) -> None:
    connection.cursor().execute("PRAGMA journal_mode=WAL")
    connection.cursor().execute("PRAGMA secure_delete=FAST")  # Chat text that is past its retention is overwritten.


def insert_or_update(connection: AsyncConnection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that replaces the row with the same primary key."""
    statement = _insert(connection, table)
    replaced = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=replaced)


def insert_if_new(connection: AsyncConnection, table: Table) -> postgresql.Insert | sqlite.Insert:
    return _insert(connection, table).on_conflict_do_nothing()


def _insert(connection: AsyncConnection, table: Table) -> postgresql.Insert | sqlite.Insert:
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
