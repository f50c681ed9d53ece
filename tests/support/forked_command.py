"""The `tiltyard` command in a child of a fork server. Its arguments follow its output, its errors and its folder."""

import os
import sys

from tiltyard_cli.__main__ import main


def redirected(number, descriptor, **options):
    """The server's own stream was opened on /dev/null, and would try to seek in a pipe."""
    os.dup2(int(descriptor), number)
    return os.fdopen(number, "w", closefd=False, **options)


if __name__ == "__main__":
    program, out, err, folder, *arguments = sys.argv
    sys.argv = [program, *arguments]
    sys.stdout = redirected(1, out)
    sys.stderr = redirected(2, err, buffering=1, errors="backslashreplace")
    os.chdir(folder)
    main()
