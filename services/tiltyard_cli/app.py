"""The tree of commands."""

import typer

from tiltyard_cli.commands import acting, arena, chatting, looking, quantizing, running, safety, submitting

app = typer.Typer(
    help="A self-hosted arena for chat models. Start with `tiltyard demo` or `tiltyard up`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (running, submitting, quantizing, looking, chatting, acting, arena, safety):
    app.add_typer(commands.app)
