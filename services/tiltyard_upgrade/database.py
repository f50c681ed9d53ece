"""Brings the schema up to date, after backing up what is there."""

import sqlite3
from contextlib import closing
from pathlib import Path

import structlog
from sqlalchemy import Connection, inspect, text

from tiltyard.errors import PermanentError
from tiltyard_db.tables import metadata
from tiltyard_process.private_files import create_private_file

log = structlog.get_logger()

_LOCK = 0x7117
_MIGRATIONS = Path(__file__).parent / "migrations"
REVISIONS = sorted((file.name[1:].partition("_")[0] for file in _MIGRATIONS.glob("versions/v*.py")), key=int)
"""Oldest first. They are read from the files' names, so that opening a current database needs no import of Alembic."""


def versions(connection: Connection) -> tuple[str | None, str]:
    """The schema's version, which is None in an empty database, and this release's."""
    current = None
    if inspect(connection).has_table("alembic_version"):
        current = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if current not in (None, *REVISIONS):
        raise PermanentError(f"A later version of Tiltyard wrote this database (schema {current}). Upgrade Tiltyard.")
    return current, REVISIONS[-1]


def migrate(connection: Connection, to: str = "head") -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _LOCK})
    current, latest = versions(connection)
    if current == latest:
        return
    if current is not None:
        back_up = _copy_file if connection.dialect.name == "sqlite" else _copy_tables
        backup = back_up(connection, f"backup_v{current}")
        log.warning("Migrating the database", version=latest, backup=backup)
    _run_alembic(connection, to)


def _run_alembic(connection: Connection, to: str) -> None:
    import alembic.command
    import alembic.config

    config = alembic.config.Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    alembic.command.upgrade(config, to)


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
