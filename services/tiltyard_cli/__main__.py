"""The `tiltyard` command. A failure exits non-zero with one plain message."""

import gc
import io
import os
import sys

# As a shell reports a signal: 128 and its number.
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A model's name must not crash an ASCII terminal.
    gc.set_threshold(20_000)  # Imports make many objects, and no garbage.
    try:
        _run()
    except KeyboardInterrupt:  # Typer handles it too, but only once the imports are done.
        sys.exit(EXIT_INTERRUPTED)
    finally:
        gc.freeze()  # Python would search every module for garbage on its way out.


def _run() -> None:
    from tiltyard.errors import TiltyardError
    from tiltyard_cli.app import app
    from tiltyard_cli.output.terminal import printable
    from tiltyard_process.failures import one_line

    try:
        app(prog_name="tiltyard")
    except TiltyardError as error:
        sys.exit(printable(f"Error: {one_line(error)}"))
    except BrokenPipeError:  # As in `events export | head`.
        os._exit(EXIT_BROKEN_PIPE)
    except OSError as error:
        message = f"Error: {error.strerror or error}"
        sys.exit(printable(f"{message}: {error.filename}" if error.filename else message))


if __name__ == "__main__":
    main()
