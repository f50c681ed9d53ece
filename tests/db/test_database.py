import asyncio
from contextlib import AsyncExitStack

import pytest
from pydantic import SecretStr
from sqlalchemy import select, text, update

from tests.support.servers import free_ports
from tiltyard.errors import PermanentError, TransientError
from tiltyard_db import open_database
from tiltyard_db.tables import manager_cursor
from tiltyard_process.tasks import cancel_and_wait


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
