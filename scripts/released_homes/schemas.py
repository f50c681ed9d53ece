"""Notes the statements by which the released migrations made their tables on PostgreSQL. `make.sh` runs it."""

import asyncio
import sys
from pathlib import Path

from sqlalchemy import event
from sqlalchemy.ext.asyncio import create_async_engine
from tiltyard_db.upgrade import migrate

from tests.support.servers import postgres

SCHEMAS = {"0.1.0": "3", "0.2.0": "7"}


async def main(output, url):
    engine = create_async_engine(url.replace("postgresql:", "postgresql+asyncpg:") + "/postgres")
    statements = []

    @event.listens_for(engine.sync_engine, "before_cursor_execute")
    def note(_connection, _cursor, statement, *_):
        if statement.strip().startswith(("CREATE", "ALTER")):
            statements.append(" ".join(statement.split()) + ";\n")

    for version, schema in SCHEMAS.items():
        statements.clear()
        async with engine.connect() as connection:  # It rolls back.
            await connection.run_sync(migrate, schema)
        Path(output, f"{version}.postgresql.sql").write_text("".join(statements))
    await engine.dispose()


if __name__ == "__main__":
    with postgres() as server:
        asyncio.run(main(sys.argv[1], server))
