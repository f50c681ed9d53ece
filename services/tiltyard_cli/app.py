"""The tree of commands."""

import typer

from tiltyard_cli.commands import (
    acting,
    arena,
    chatting,
    events,
    exporting,
    keys,
    looking,
    mending,
    quantizing,
    running,
    safety,
    submitting,
)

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
