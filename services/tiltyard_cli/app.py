"""The tree of commands."""

import typer

from tiltyard_cli.commands import (
    actions,
    arena,
    chat,
    events,
    export,
    keys,
    maintenance,
    quantize,
    safety,
    server,
    submissions,
    submit,
)

app = typer.Typer(
    help="A self-hosted arena for chat models. Start with `tiltyard demo` or `tiltyard up`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (server, submit, quantize, submissions, chat, actions, arena, safety, maintenance):
    app.add_typer(commands.app)
for name, group in {
    "events": events.app,
    "keys": keys.app,
    "votes": maintenance.votes,
    "ratings": maintenance.ratings,
}.items():
    app.add_typer(group, name=name, no_args_is_help=True, rich_help_panel=maintenance.PANEL)
app.add_typer(export.app, name="export", no_args_is_help=True, rich_help_panel=arena.PANEL)
