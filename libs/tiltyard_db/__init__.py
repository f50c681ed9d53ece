"""The database: SQLite or PostgreSQL through SQLAlchemy Core. Each table has one writer."""

from tiltyard_db.database import Database, open_database

__all__ = ["Database", "open_database"]
