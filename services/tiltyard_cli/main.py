"""The `tiltyard` command. A failure exits non-zero with one plain message."""

import sys

import typer

from tiltyard.errors import TiltyardError
from tiltyard_cli.commands import acting, looking, running, submitting

app = typer.Typer(
    help="A self-hosted arena for chat models. Start with `tiltyard demo` or `tiltyard up`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (running, submitting, looking, acting):
    app.add_typer(commands.app)


def main() -> None:
    try:
        app(prog_name="tiltyard")
    except TiltyardError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else ""))
