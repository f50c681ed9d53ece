"""Commands that act on a submission."""

from collections.abc import Callable
from typing import Annotated

import typer

from tiltyard import Action, Record
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import ArenaOption, Id, Json, Wait
from tiltyard_cli.output import terminal
from tiltyard_cli.output.progress import wait_until_deployed


def _command(action: Action, summary: str) -> Callable[..., None]:
    def command(submission_id: Id, arena: ArenaOption = None, as_json: Json = False) -> None:
        _show_status(connect(arena).act(submission_id, action), as_json)

    command.__name__, command.__doc__ = action.value, summary
    return command


enter = _command(Action.ENTER, "Let a shadow meet people: in battles, in blends and as the champion.")
deactivate = _command(Action.DEACTIVATE, "Retire a submission. It is torn down after the grace period.")
teardown = _command(Action.TEARDOWN, "Stop a submission's work and remove its service now. Its record stays.")
pin = _command(Action.PIN, "Keep a submission whatever the votes say. Only the family-friendly floor can retire it.")
unpin = _command(Action.UNPIN, "Let votes retire a submission again.")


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


def _show_status(record: Record, as_json: bool) -> None:
    suffix = ", pinned" if record.pinned else ""
    terminal.show(record, as_json, f"{record.submission_id}: {record.status}{suffix}")
