"""How long chat text and people's names are kept, in a new installation and in an upgraded one."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import MetaData, Table, insert, select, text
from structlog.testing import capture_logs

from tests.support.installation import CONTROL, running
from tests.support.waiting import eventually
from tests.upgrade.released import restore
from tiltyard.errors import PermanentError
from tiltyard_db import open_database
from tiltyard_db.tables import battles
from tiltyard_gateway.arena.retention import Retention, chat_retention
from tiltyard_process.settings import load_settings
from tiltyard_upgrade.database import upgrade_database

DAY = 86_400
SIDES = '[{"submission_id": "one", "run": 1}, {"submission_id": "other", "run": 1}]'


def battle(name, days):
    """Its text is longer than a page of SQLite's."""
    conversation = f'{{"memory": "{f"Secret of {name}. " * 1000}"}}'
    created = datetime.now(UTC) - timedelta(days=days)
    row = {"battle_id": name, "kind": "people", "created": created, "winner": "a", "voter": f"Voter {name}"}
    return row | {"conversation": conversation, "replies": '{"a": "Yes", "b": "No"}', "sides": SIDES}


def store_battles(connection):
    connection.execute(
        insert(Table("battles", MetaData(), autoload_with=connection)), [battle("old", 91), battle("new", 89)]
    )


async def write_battles(settings, release=None):
    """They are the only ones in a new database, or in that of a release."""
    if release:
        await restore(release, settings)
    async with open_database(settings, checking=not release) as database, database.write() as connection:
        await connection.execute(text("DELETE FROM battles"))
        await connection.run_sync(store_battles)


async def remove_expired(database, settings):
    await Retention(database, settings.vote_window, await chat_retention(database, settings)).remove_expired()


async def with_text_or_name(database):
    is_kept = (battles.c.conversation != "") | battles.c.voter.is_not(None) | battles.c.counts_as.is_not(None)
    async with database.read() as connection:
        return set(await connection.scalars(select(battles.c.battle_id).where(is_kept)))


async def test_a_new_installation_keeps_them_for_90_days(settings):
    async def only_the_new_one_is_left():
        return await with_text_or_name(database) == {"new"}

    await write_battles(settings)
    async with running(settings, CONTROL), open_database(settings) as database:
        await eventually(only_the_new_one_is_left)


async def test_forever_is_a_limit_that_can_be_set(settings, monkeypatch):
    monkeypatch.setenv("TILTYARD_CHAT_RETENTION", "never")
    with pytest.raises(PermanentError, match="TILTYARD_CHAT_RETENTION"):
        load_settings(home=settings.home)
    monkeypatch.setenv("TILTYARD_CHAT_RETENTION", "forever")
    await write_battles(settings)
    async with open_database(settings) as database:
        await remove_expired(database, load_settings(home=settings.home))
        assert await with_text_or_name(database) == {"old", "new"}


@pytest.mark.parametrize(("release", "version"), [("0.1.0", 3), ("0.2.0", 7)])
async def test_an_upgrade_deletes_nothing_and_its_backup_obeys_a_later_limit(on_each_database, release, version):
    async def in_backup():
        query = "SELECT battle_id FROM {}battles WHERE conversation != '' OR voter IS NOT NULL"
        if on_each_database.database_url:
            async with database.read() as connection:
                return set(await connection.scalars(text(query.format(f"backup_v{version}_"))))
        with closing(sqlite3.connect(backup)) as connection:
            return {name for (name,) in connection.execute(query.format(""))}

    backup = on_each_database.home / f"tiltyard.db.backup_v{version}"
    await write_battles(on_each_database, release)
    await upgrade_database(on_each_database)
    async with open_database(on_each_database) as database:
        with capture_logs() as logs:
            await remove_expired(database, on_each_database)
        assert f"TILTYARD_CHAT_RETENTION={90 * DAY}" in logs[0]["event"]
        assert await with_text_or_name(database) == await in_backup() == {"old", "new"}

        await remove_expired(database, on_each_database.model_copy(update={"chat_retention": 90 * DAY}))
        assert await with_text_or_name(database) == await in_backup() == {"new"}
    for file in on_each_database.home.glob("tiltyard.db*"):
        assert b"Secret of old" not in file.read_bytes() and b"Voter old" not in file.read_bytes(), file.name
