"""Commands that act on a submission."""

from typing import Annotated

import typer

from tiltyard import Action, Record
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import ArenaOption, Id, Json, Wait
from tiltyard_cli.output import terminal
from tiltyard_cli.output.progress import wait_until_deployed


def enter(submission_id: Id, arena: ArenaOption = None, as_json: Json = False) -> None:
    """Let a shadow meet people: in battles, in blends and as the champion."""
    _show_status(connect(arena).act(submission_id, Action.ENTER), as_json)


def deactivate(submission_id: Id, arena: ArenaOption = None, as_json: Json = False) -> None:
    """Retire a submission. It is torn down after the grace period."""
    _show_status(connect(arena).act(submission_id, Action.DEACTIVATE), as_json)


def redeploy(
    submission_id: Id,
    stored: Annotated[
        bool, typer.Option("--stored", help="Start from its stored artifact at once, without looking at its source.")
    ] = False,
    arena: ArenaOption = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Run a submission again, with the weights that were rated. For new weights, use `resubmit`."""
    client = connect(arena)
    if wait:
        earlier = client.record(submission_id)
        client.redeploy(earlier.submission_id, stored=stored)
        wait_until_deployed(client, earlier.submission_id, as_json, logs_from=len(earlier.logs))
    else:
        _show_status(client.redeploy(submission_id, stored=stored), as_json)


def teardown(submission_id: Id, arena: ArenaOption = None, as_json: Json = False) -> None:
    """Stop a submission's work and remove its service now. Its record stays."""
    _show_status(connect(arena).act(submission_id, Action.TEARDOWN), as_json)


def pin(submission_id: Id, arena: ArenaOption = None, as_json: Json = False) -> None:
    """Keep a submission whatever the votes say. Only the family-friendly floor can retire it."""
    _show_status(connect(arena).act(submission_id, Action.PIN), as_json)


def unpin(submission_id: Id, arena: ArenaOption = None, as_json: Json = False) -> None:
    """Let votes retire a submission again."""
    _show_status(connect(arena).act(submission_id, Action.UNPIN), as_json)


def _show_status(record: Record, as_json: bool) -> None:
    suffix = ", pinned" if record.pinned else ""
    terminal.show(record, as_json, f"{record.submission_id}: {record.status}{suffix}")
