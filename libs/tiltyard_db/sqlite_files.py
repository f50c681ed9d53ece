"""The files of a SQLite database. They hold chat text, so only their owner may read them."""

import glob
from pathlib import Path

from tiltyard_process.private_files import create_private_file, make_private

_COMPANIONS = ("-wal", "-shm", "-journal", ".backup_v*")


def prepare_database_file(file: Path) -> None:
    """Create the file if need be. SQLite gives its mode to the companions that it makes from now on."""
    file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    create_private_file(file)
    for suffix in _COMPANIONS:
        for companion in file.parent.glob(glob.escape(file.name) + suffix):
            make_private(companion)


def backup_files(file: Path) -> list[Path]:
    """The copies that upgrades have left beside the database."""
    found = file.parent.glob(f"{glob.escape(file.name)}.backup_v*")
    return sorted(backup for backup in found if backup.name.rpartition("_v")[2].isdigit())
