"""Brings the schema up to date, after backing up what is there."""

import sqlite3
from contextlib import closing
from pathlib import Path

import alembic.command
import alembic.config
import structlog
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect, text

from tiltyard.errors import PermanentError
from tiltyard.private_files import create_private_file
from tiltyard_db.tables import metadata

log = structlog.get_logger()

_LOCK = 0x7117


def _config(connection: Connection) -> alembic.config.Config:
    config = alembic.config.Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    return config


def versions(connection: Connection) -> tuple[str | None, str]:
    """The schema's version, which is None in an empty database, and this release's."""
    known = [script.revision for script in ScriptDirectory.from_config(_config(connection)).walk_revisions()]
    current = MigrationContext.configure(connection).get_current_revision()
    if current not in (None, *known):
        raise PermanentError(f"A later version of Tiltyard wrote this database (schema {current}). Upgrade Tiltyard.")
    return current, known[0]


def migrate(connection: Connection, to: str = "head") -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _LOCK})
    current, latest = versions(connection)
    if current not in (None, latest):
        back_up = _copy_file if connection.dialect.name == "sqlite" else _copy_tables
        backup = back_up(connection, f"backup_v{current}")
        log.warning("Migrating the database", version=latest, backup=backup)
    alembic.command.upgrade(_config(connection), to)


def _copy_file(connection: Connection, name: str) -> str:
    """The caller's transaction keeps writers out, and has changed nothing yet."""
    file = Path(str(connection.engine.url.database))
    backup = file.with_name(f"{file.name}.{name}")
    try:
        create_private_file(backup)
        with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(backup)) as target:
            source.backup(target)
    except (OSError, sqlite3.Error) as error:
        raise PermanentError(f"Cannot back up the database to {backup} ({error}), so it was not migrated.") from error
    return str(backup)


def _copy_tables(connection: Connection, prefix: str) -> str:
    """Copies the tables within the same schema, which needs neither pg_dump nor further privileges."""
    for table in sorted(set(inspect(connection).get_table_names()) & {*metadata.tables, "alembic_version"}):
        connection.execute(text(f"DROP TABLE IF EXISTS {prefix}_{table}"))
        connection.execute(text(f"CREATE TABLE {prefix}_{table} AS TABLE {table}"))
    return f"the tables {prefix}_*"
