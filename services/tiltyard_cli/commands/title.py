"""Commands that decide who the champion is."""

from typing import Annotated

import typer

from tiltyard import Client, Record, Status, TiltyardError
from tiltyard.records import TitleChange
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import ArenaOption, Id, Json
from tiltyard_cli.output import terminal
from tiltyard_cli.output.progress import print_log_until

Reason = Annotated[str | None, typer.Option(help="For the arena's list of promotions, and for webhooks.")]


def promote(submission_id: Id, reason: Reason = None, arena: ArenaOption = None, as_json: Json = False) -> None:
    """Make a deployed model its arena's champion. A shadow enters by it."""
    change = connect(arena).promote(submission_id, reason=reason)
    terminal.show(change, as_json, change.notice)


def rollback(
    to: Annotated[str | None, typer.Option(metavar="ID", help="An earlier champion; by default the last.")] = None,
    reason: Reason = None,
    arena: ArenaOption = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show the log until it has the title; else exit 1.")] = False,
    as_json: Json = False,
) -> None:
    """Give the title back to the previous champion, with the weights that it had. This one becomes a shadow."""
    client = connect(arena)
    change = client.rollback(to=to, reason=reason)
    if wait and not change.champion:
        if not as_json:
            terminal.out.print(change.notice)
        change = _wait_for_title(client, change)
    terminal.show(change, as_json, change.notice)


def _wait_for_title(client: Client, change: TitleChange) -> TitleChange:
    name = change.submission_id

    def is_over(record: Record) -> bool:
        if record.status is Status.PENDING:
            return False
        return record.champion or client.arena(record.arena).rolling_back_to != name

    print_log_until(client.follow(name, logs_from=len(change.logs)), is_over)
    record = client.record(name)
    if not record.champion:
        raise TiltyardError(f"{name} did not take the title. `tiltyard logs {name}` says why.")
    return TitleChange(**dict(record), notice=f"{name} is the champion of {record.arena}.")
