import asyncio
import sqlite3
from contextlib import AsyncExitStack, closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from pydantic import SecretStr
from sqlalchemy import select, text, update

from tests.support.servers import free_ports
from tiltyard.errors import PermanentError, TransientError
from tiltyard_db import open_database
from tiltyard_db.tables import manager_cursor, metadata
from tiltyard_db.upgrade import REVISIONS, migrate, versions
from tiltyard_process.tasks import cancel_and_wait


async def test_the_migrations_yield_the_schema(on_each_database):
    async with open_database(on_each_database) as database, database.read() as connection:
        assert (
            await connection.run_sync(lambda sync: compare_metadata(MigrationContext.configure(sync), metadata)) == []
        )
        assert await connection.run_sync(versions) == (REVISIONS[-1],) * 2, "a revision N is in a file vN_name.py"


async def test_writers_on_separate_connections_lose_no_update(on_each_database):
    async def count_up(database):
        for _ in range(25):
            async with database.write() as connection:
                position = await connection.scalar(select(manager_cursor.c.position).with_for_update())
                await connection.execute(update(manager_cursor).values(position=position + 1))

    async with AsyncExitStack() as stack:
        databases = [await stack.enter_async_context(open_database(on_each_database)) for _ in range(4)]
        await asyncio.gather(*map(count_up, databases))
        async with databases[0].read() as connection:
            assert await connection.scalar(select(manager_cursor.c.position)) == 100


async def test_a_failed_transaction_leaves_nothing(on_each_database):
    async with open_database(on_each_database) as database:
        with pytest.raises(ZeroDivisionError):
            async with database.write() as connection:
                await connection.execute(update(manager_cursor).values(position=5))
                raise ZeroDivisionError
        async with database.read() as connection:
            assert await connection.scalar(select(manager_cursor.c.position)) == 0


async def test_a_write_that_is_cancelled_at_any_step_leaves_no_lock_and_no_half(settings):
    async def add_two():
        async with database.write() as connection:
            for _ in range(2):
                await connection.execute(update(manager_cursor).values(position=manager_cursor.c.position + 1))

    async with open_database(settings) as database:
        for steps in range(60):
            writing = asyncio.create_task(add_two())
            for _ in range(steps):
                await asyncio.sleep(0)
            await cancel_and_wait(writing)
            await database.check()
        async with database.read() as connection:
            assert await connection.scalar(select(manager_cursor.c.position)) % 2 == 0


async def test_a_database_from_a_later_version_is_refused(settings):
    async with open_database(settings) as database, database.write() as connection:
        await connection.execute(text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(PermanentError, match="Upgrade Tiltyard"):
        async with open_database(settings):
            pass


@pytest.mark.parametrize(
    ("url", "kind", "message"),
    [
        ("mysql://user:s3cret@127.0.0.1/db", PermanentError, "should be postgresql://"),
        ("postgres://user:s3cret@127.0.0.1:{port}/db?sslmode=disable", TransientError, "is not answering"),
    ],
)
async def test_a_bad_url_is_explained_without_its_password(settings, url, kind, message):
    url = SecretStr(url.format(port=free_ports(1)[0]))
    with pytest.raises(kind, match=message) as caught:
        async with open_database(settings.model_copy(update={"database_url": url})):
            pass
    assert "s3cret" not in str(caught.value)


async def test_an_older_database_is_backed_up_and_then_opens_whole(on_each_database):
    record = '{"developer_uid": "ann"}'
    async with open_database(on_each_database, migrating=False) as database, database.write() as connection:
        await connection.run_sync(migrate, "2")
        insert = (
            "INSERT INTO submissions (submission_id, slug, status, record) VALUES ('a_v1', 'a', 'deployed', :record)"
        )
        await connection.execute(text(insert), {"record": record})
    async with open_database(on_each_database) as database, database.read() as connection:
        assert (await connection.execute(text("SELECT owner, record FROM submissions"))).all() == [("ann", record)]
        if on_each_database.database_url:
            assert await connection.scalar(text("SELECT record FROM backup_v2_submissions")) == record
        else:
            with closing(sqlite3.connect(on_each_database.home / "tiltyard.db.backup_v2")) as backup:
                assert backup.execute("SELECT * FROM submissions").fetchall() == [(1, "a_v1", "a", "deployed", record)]
