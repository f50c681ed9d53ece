"""An older database is backed up and migrated, in private."""

import asyncio
import json
import os
import sqlite3
import stat
from contextlib import closing
from datetime import UTC, datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select, text

from tests.support.installation import running
from tests.upgrade.released import unpack
from tiltyard.errors import PermanentError
from tiltyard.presets import PRESET_PARAMETERS
from tiltyard.states import SubmissionState
from tiltyard.validation import LENIENT
from tiltyard_db import open_database
from tiltyard_db.schema import VERSION, stored_version
from tiltyard_db.tables import metadata
from tiltyard_process.private_files import make_private
from tiltyard_upgrade.database import migrate, upgrade_database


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


def edit_record(file, name, change):
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        [(stored,)] = connection.execute("SELECT record FROM submissions WHERE submission_id = ?", [name])
        record = json.dumps(json.loads(stored) | change)
        connection.execute("UPDATE submissions SET record = ? WHERE submission_id = ?", [record, name])


async def test_a_record_of_0_1_0_gets_its_preset_and_the_name_of_the_default_reward_model(settings, tmp_path):
    ids = unpack("0.1.0", tmp_path)["ids"]
    edit_record(settings.sqlite_file, ids["champion"], {"reward_commit": "a" * 40})
    await upgrade_database(settings.model_copy(update={"default_reward_repo": "team/reward"}))
    stored = (await all_rows(settings))["submissions"]
    records = {row.submission_id: SubmissionState.model_validate_json(row.record, context=LENIENT) for row in stored}
    assert records[ids["champion"]].model_facts.reward_repo == "team/reward"
    assert records[ids["rival"]].default_reward_repo is None
    assert {(record.preset, record.unstated) for record in records.values()} == {("chaiverse", PRESET_PARAMETERS)}


async def test_the_vote_window_of_0_1_0_begins_at_the_upgrade_and_a_battle_without_sides_goes(settings, tmp_path):
    waiting = unpack("0.1.0", tmp_path)["ids"]["waiting_battle"]
    with closing(sqlite3.connect(settings.sqlite_file, isolation_level=None)) as connection:
        connection.execute("UPDATE battles SET created = '2020-01-01 00:00:00.000000'")
        connection.execute("UPDATE battles SET sides = 'damaged' WHERE voter = 'p0'")
        connection.execute("INSERT INTO conversation_sets VALUES ('digest', '[]', '2020-01-01 00:00:00.000000')")
    start = datetime.now(UTC)
    await upgrade_database(settings)
    rows = await all_rows(settings)
    assert [row.battle_id for row in rows["battles"] if row.created >= start] == [waiting]
    assert {row.voter for row in rows["battles"]} == {None, *(f"p{person}" for person in range(1, 7))}
    assert rows["conversation_sets"][0].created >= start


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
