"""The `tiltyard` command. A failure exits non-zero with one plain message."""

import io
import os
import sys


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A model's name must not crash an ASCII terminal.
    try:
        _run()
    except KeyboardInterrupt:  # Typer handles it too, but only once the imports are done.
        sys.exit(130)


def _run() -> None:
    from tiltyard.errors import TiltyardError, one_line
    from tiltyard_cli.app import app

    try:
        app(prog_name="tiltyard")
    except TiltyardError as error:
        sys.exit(f"Error: {one_line(error)}")
    except BrokenPipeError:  # As in `events export | head`.
        os._exit(141)
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))


if __name__ == "__main__":
    main()
