"""Keeps the tests' files in memory where there is room. NATS and SQLite sync each write, which a disk makes dear."""

import os
import tempfile
from pathlib import Path

FOLDER = Path("/dev/shm")
NEEDED_BYTES = 8 * 10**9


def use_for_temporary_files():
    if "TMPDIR" in os.environ or not FOLDER.is_dir():
        return
    room = os.statvfs(FOLDER)
    # In a container it is often small, and may not hold the scripts that tests write.
    if room.f_bavail * room.f_frsize >= NEEDED_BYTES and not room.f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = str(FOLDER)
