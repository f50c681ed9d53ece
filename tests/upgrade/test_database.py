"""An older database is backed up and migrated, in private."""

import asyncio
import os
import sqlite3
import stat
from contextlib import closing
from datetime import UTC, datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Boolean, DateTime, Integer, LargeBinary, MetaData, insert, select, text

from tests.support.installation import running
from tiltyard.errors import PermanentError
from tiltyard_db import open_database
from tiltyard_db.schema import VERSION, stored_version
from tiltyard_db.tables import metadata
from tiltyard_process.private_files import make_private
from tiltyard_upgrade.database import migrate, upgrade_database

SAMPLES = {Boolean: True, Integer: 7, LargeBinary: b"\x00body", DateTime: datetime(2026, 1, 1, tzinfo=UTC)}


async def all_rows(settings):
    async with open_database(settings) as database, database.read() as connection:
        return {name: (await connection.execute(select(table))).all() for name, table in metadata.tables.items()}


async def test_the_migrations_yield_a_new_database(on_each_database, tmp_path):
    async with open_database(on_each_database, migrating=False) as database, database.write() as connection:
        await connection.run_sync(migrate)
        assert await connection.run_sync(lambda c: compare_metadata(MigrationContext.configure(c), metadata)) == []
        assert await connection.run_sync(stored_version) == VERSION
    new = on_each_database.model_copy(update={"home": tmp_path / "new", "database_url": None})
    assert await all_rows(on_each_database) == await all_rows(new)


async def test_an_older_database_is_refused_until_it_is_backed_up_and_migrated(on_each_database):
    async with open_database(on_each_database, migrating=False) as database, database.write() as connection:
        await connection.run_sync(migrate, "2")
        await connection.execute(text("INSERT INTO counted_battles VALUES ('one')"))
    with pytest.raises(PermanentError, match="tiltyard migrate"):
        await all_rows(on_each_database)
    await asyncio.gather(*(upgrade_database(on_each_database) for _ in range(3)))
    async with open_database(on_each_database) as database, database.read() as connection:
        assert await connection.scalar(text("SELECT * FROM counted_battles")) == "one"
        if on_each_database.database_url:
            assert await connection.scalar(text("SELECT * FROM backup_v2_counted_battles")) == "one"
        else:
            with closing(sqlite3.connect(on_each_database.home / "tiltyard.db.backup_v2")) as backup:
                assert backup.execute("SELECT * FROM counted_battles").fetchall() == [("one",)]


def sample_for(column):
    return next((value for kind, value in SAMPLES.items() if isinstance(column.type, kind)), f"{column.name} é")


def fill_schema_3(connection):
    """Puts a row into every table, and returns the tables as they are in that schema."""
    migrate(connection, "3")
    schema = MetaData()
    schema.reflect(connection)
    tables = [table for table in schema.sorted_tables if table.name != "alembic_version"]
    for table in tables:
        connection.execute(insert(table), {column.name: sample_for(column) for column in table.c})
    return tables


async def test_a_schema_3_database_opens_whole(on_each_database):
    async def rows():
        return {table.name: (await connection.execute(select(table))).all() for table in tables}

    async with open_database(on_each_database, migrating=False) as database, database.write() as connection:
        tables = await connection.run_sync(fill_schema_3)
        before = await rows()
    assert {"battles", "api_keys", "voter_counts"} <= set(before) and all(before.values())
    await upgrade_database(on_each_database)
    async with open_database(on_each_database) as database, database.read() as connection:
        assert await rows() == before
        assert (await connection.exec_driver_sql("SELECT owner, vote_request_id FROM battles")).all() == [(None, None)]


@pytest.fixture
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def database_modes(home):
    return {file.name: mode(file) for file in home.glob("tiltyard.db*") if file.suffix != ".lock"}


async def test_a_home_that_others_could_read_is_closed_with_its_database_and_backups(settings, usual_umask):
    file = settings.home / "tiltyard.db"
    async with open_database(settings, migrating=False) as database, database.write() as connection:
        await connection.run_sync(migrate, "3")
        assert set(database_modes(settings.home).values()) == {0o600}, "a new database is private from the start"
    file.with_name("tiltyard.db.backup_v2").touch()
    file.chmod(0o644)
    settings.home.chmod(0o755)
    with closing(sqlite3.connect(file)) as reader:  # It leaves the -wal and -shm files there, as a crash does.
        reader.execute("SELECT * FROM battles")
        assert list(database_modes(settings.home).values()) == [0o644] * 4
        async with running(settings, ["gateway"]):
            suffixes = ("", "-wal", "-shm", ".backup_v2", ".backup_v3")
            assert database_modes(settings.home) == {f"tiltyard.db{suffix}": 0o600 for suffix in suffixes}
            assert mode(settings.home) == 0o700


def test_a_folder_that_everybody_shares_is_left_open(tmp_path):
    tmp_path.chmod(0o1777)
    make_private(tmp_path)
    assert mode(tmp_path) == 0o1777
