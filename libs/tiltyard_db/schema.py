"""The schema's version, and the making of a new database. `tiltyard_upgrade` migrates an older one."""

from sqlalchemy import Column, Connection, MetaData, String, Table, insert, inspect, select

from tiltyard.errors import PermanentError
from tiltyard_db import tables

VERSION = "9"
"""It grows with each change to the tables."""

stamp = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))
"""Every release looks for it under this name, and so knows to refuse a later schema."""


def stored_version(connection: Connection) -> str | None:
    """None stands for an empty database. One of a later schema is refused."""
    if not inspect(connection).has_table(stamp.name):
        return None
    version: str | None = connection.scalar(select(stamp))
    if version and not (version.isdigit() and int(version) <= int(VERSION)):
        raise PermanentError(f"A later version of Tiltyard wrote this database (schema {version}). Upgrade Tiltyard.")
    return version


def require_schema(connection: Connection) -> None:
    """Create the tables in an empty database, and refuse a database of another schema."""
    version = stored_version(connection)
    if version is None:
        _create(connection)
    elif version != VERSION:
        raise PermanentError(f"The database has schema {version}, and needs {VERSION}. Run `tiltyard migrate`.")


def _create(connection: Connection) -> None:
    tables.metadata.create_all(connection)
    stamp.create(connection)
    connection.execute(insert(stamp).values(version_num=VERSION))
    connection.execute(insert(tables.installation).values(keeps_text_for_ever=False))
    for cursor in (tables.manager_cursor, tables.rater_cursor):
        connection.execute(insert(cursor).values(position=0))
