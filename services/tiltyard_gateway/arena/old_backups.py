"""Removes expired chat text and voters' names from the backups that upgrades have left. They can still be restored."""

import asyncio
import re
from datetime import datetime
from pathlib import Path

from sqlalchemy import URL, Connection, MetaData, NullPool, column, create_engine, delete, exc, update

from tiltyard.battles import Sides
from tiltyard.errors import TransientError
from tiltyard_db import Database
from tiltyard_db.sqlite_files import backup_files
from tiltyard_db.tables import UtcDateTime
from tiltyard_process.failures import one_line

NO_TEXT = {"conversation": "", "replies": Sides(a="", b="").model_dump_json()}
_NO_NAME = {"voter": None, "counts_as": None}
_WITH_TEXT = "(battles|lazy_battles|conversation_sets)"


async def blank_backups(database: Database, cutoff: datetime) -> None:
    async with database.read() as connection:
        engine = connection.engine
    if engine.name != "sqlite":
        async with database.write() as connection:
            await connection.run_sync(_blank_tables, r"backup_v\d+_", cutoff)
        return
    for backup in backup_files(Path(str(engine.url.database))):
        await asyncio.to_thread(_blank_file, backup, cutoff)


def _blank_file(backup: Path, cutoff: datetime) -> None:
    url = URL.create("sqlite", database=str(backup))
    try:
        with create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
            connection.exec_driver_sql("PRAGMA secure_delete=ON")
            # Text that was deleted before the backup was made may still lie in its free pages.
            if connection.exec_driver_sql("PRAGMA freelist_count").scalar():
                connection.exec_driver_sql("VACUUM")
            _blank_tables(connection, "", cutoff)
    except exc.DBAPIError as error:
        cause = one_line(error.orig or error)
        raise TransientError(f"The backup {backup} may keep expired chat text ({cause}). Delete it.") from error


def _blank_tables(connection: Connection, prefix: str, cutoff: datetime) -> None:
    """A backup has the schema of its time, so its tables and their columns are looked up."""
    schema = MetaData()
    schema.reflect(connection, only=lambda name, _: bool(re.fullmatch(prefix + _WITH_TEXT, name)))
    for name, stored in schema.tables.items():
        created = column("created", UtcDateTime)
        is_due = [created.is_(None) | (created < cutoff)] if "created" in stored.c else []
        if re.fullmatch(f"{prefix}battles", name):
            blank = {key: value for key, value in (NO_TEXT | _NO_NAME).items() if key in stored.c}
            has_any = (stored.c.conversation != "") | stored.c.voter.is_not(None)
            connection.execute(update(stored).where(*is_due, has_any).values(blank))
        else:
            connection.execute(delete(stored).where(*is_due))
