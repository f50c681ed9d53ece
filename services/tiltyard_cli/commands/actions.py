"""Commands that act on a submission."""

import typer

from tiltyard import Action
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import Id, Json, Wait
from tiltyard_cli.output import terminal
from tiltyard_cli.output.progress import wait_until_deployed

app = typer.Typer()
PANEL = "Act"


@app.command(rich_help_panel=PANEL)
def deactivate(submission_id: Id, as_json: Json = False) -> None:
    """Retire a submission. It is torn down after the grace period."""
    _act(submission_id, Action.DEACTIVATE, as_json)


@app.command(rich_help_panel=PANEL)
def redeploy(submission_id: Id, wait: Wait = False, as_json: Json = False) -> None:
    """Run a submission again from the start, on the same commit."""
    if not wait:
        _act(submission_id, Action.REDEPLOY, as_json)
        return
    with connect() as client:
        earlier = client.record(submission_id)
        client.act(submission_id, Action.REDEPLOY)
        wait_until_deployed(client, earlier.submission_id, as_json, logs_from=len(earlier.logs))


@app.command(rich_help_panel=PANEL)
def teardown(submission_id: Id, as_json: Json = False) -> None:
    """Stop a submission's work and remove its service now. Its record stays."""
    _act(submission_id, Action.TEARDOWN, as_json)


@app.command(rich_help_panel=PANEL)
def pin(submission_id: Id, as_json: Json = False) -> None:
    """Keep a submission whatever the votes say. Only the family-friendly floor can retire it."""
    _act(submission_id, Action.PIN, as_json)


@app.command(rich_help_panel=PANEL)
def unpin(submission_id: Id, as_json: Json = False) -> None:
    """Let votes retire a submission again."""
    _act(submission_id, Action.UNPIN, as_json)


def _act(submission_id: str, action: Action, as_json: bool) -> None:
    with connect() as client:
        record = client.act(submission_id, action)
    if as_json:
        terminal.print_json(record)
    else:
        suffix = ", pinned" if record.pinned else ""
        terminal.out.print(f"{record.submission_id}: {record.status}{suffix}")
