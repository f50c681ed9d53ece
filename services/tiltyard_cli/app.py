"""The tree of commands."""

import typer

from tiltyard_cli.commands import actions as acting
from tiltyard_cli.commands import arena, events, keys, safety
from tiltyard_cli.commands import chat as chatting
from tiltyard_cli.commands import export as exporting
from tiltyard_cli.commands import maintenance as mending
from tiltyard_cli.commands import quantize as quantizing
from tiltyard_cli.commands import server as running
from tiltyard_cli.commands import submissions as looking
from tiltyard_cli.commands import submit as submitting

app = typer.Typer(
    help="A self-hosted arena for chat models. Start with `tiltyard demo` or `tiltyard up`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (running, submitting, quantizing, looking, chatting, acting, arena, safety, mending):
    app.add_typer(commands.app)
for name, group in {"events": events.app, "keys": keys.app, "votes": mending.votes, "ratings": mending.ratings}.items():
    app.add_typer(group, name=name, no_args_is_help=True, rich_help_panel=mending.PANEL)
app.add_typer(exporting.app, name="export", no_args_is_help=True, rich_help_panel=arena.PANEL)
