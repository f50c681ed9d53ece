"""Goes once `tiltyard doctor` reads `tiltyard_db.schema`."""

from sqlalchemy import Connection

from tiltyard_db.schema import VERSION, stored_version


def versions(connection: Connection) -> tuple[str | None, str]:
    return stored_version(connection), VERSION
