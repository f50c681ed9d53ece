"""Keeps files that hold chat text or secrets from the machine's other users."""

import logging
import stat
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def make_private(path: Path) -> None:
    """Take away all access but the owner's, if the file or folder exists."""
    try:
        mode = stat.S_IMODE(path.stat().st_mode)
        # The sticky bit marks a folder that everybody shares, such as /tmp, which is not ours to close.
        if mode & _GROUP_AND_OTHERS and not mode & stat.S_ISVTX:
            path.chmod(mode & ~_GROUP_AND_OTHERS)
    except FileNotFoundError:
        return
    except OSError as error:  # It is another user's, or on a file system without modes. It can be used all the same.
        log.warning("Other users may be able to read %s (%s). As its owner, run chmod go= on it.", path, error.strerror)


def create_private_file(file: Path) -> None:
    """Create an empty file that only its owner can read, or make the one that is there private."""
    # A file that exists is never opened: closing it would drop the locks that SQLite holds on it in this process.
    with suppress(FileExistsError):
        file.touch(mode=0o600, exist_ok=False)
    if file.is_file():  # It may be a device, such as /dev/stdout.
        make_private(file)


def create_private_folder(folder: Path) -> None:
    """Create a folder that only its owner can enter, or make the one that is there private."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    make_private(folder)
