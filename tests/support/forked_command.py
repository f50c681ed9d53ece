"""The `tiltyard` command in a child of a fork server. Its arguments follow its folder."""

import os
import sys

from tiltyard_cli.__main__ import main
from tiltyard_process.fork_client import fork_server


def reopened(number, **options):
    """The server's own stream was opened on /dev/null, and would try to seek in a pipe."""
    return os.fdopen(number, "w", closefd=False, **options)


if __name__ == "__main__":
    program, folder, *arguments = sys.argv
    sys.argv = [program, *arguments]
    sys.stdout = reopened(1)
    sys.stderr = reopened(2, buffering=1, errors="backslashreplace")
    os.chdir(folder)
    fork_server.close()  # As a real command does, it starts a server of its own.
    main()
