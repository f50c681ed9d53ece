"""The homes that the released versions wrote. `scripts/released_homes` says how they were made."""

import json
import tarfile
import tempfile
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from filelock import AsyncFileLock
from sqlalchemy import MetaData, create_engine, insert, select, text

from tests.support.arena import loopback_endpoints
from tiltyard_db.database import change_schema

HOMES = Path(__file__).with_name("homes")


def unpack(name, folder):
    """Leaves `home` and `events.jsonl` in the folder, and returns the ids and the answers of that day."""
    with tarfile.open(HOMES / f"{name}.tar.xz") as files:
        files.extractall(folder, filter="data")
    return json.loads((folder / "expected.json").read_text())


async def restore(name, settings):
    """Puts the home in place, with its rows in PostgreSQL if the settings name that."""
    expected = unpack(name, settings.home.parent)
    if settings.database_url:
        schema = HOMES / f"{name.partition('-')[0]}.postgresql.sql"
        await change_schema(settings, partial(copy_rows, schema, settings.sqlite_file))
        settings.sqlite_file.unlink()
    return expected


@asynccontextmanager
async def restored(name, settings):
    """Puts the home in place, and serves its functions."""
    expected = await restore(name, settings)
    # The functions' URLs are stored, so the tests of one home take turns at its port.
    async with (
        AsyncFileLock(Path(tempfile.gettempdir(), f"tiltyard-test-port-{expected['port']}.lock")),
        loopback_endpoints(expected["port"]) as endpoints,
    ):
        yield expected, endpoints


def copy_rows(schema, file, target):
    for statement in schema.read_text().splitlines():
        target.exec_driver_sql(statement)
    engine, tables = create_engine(f"sqlite:///{file}"), MetaData()
    with engine.connect() as source:
        tables.reflect(source)
        target.execute(text("SET LOCAL TIME ZONE 'UTC'"))
        for table in tables.sorted_tables:
            if rows := source.execute(select(table)).mappings().all():
                target.execute(insert(table), rows)
            if "number" in table.c:
                sequence = f"pg_get_serial_sequence('{table.name}', 'number')"
                target.execute(text(f"SELECT setval({sequence}, MAX(number)) FROM {table.name}"))
    engine.dispose()
