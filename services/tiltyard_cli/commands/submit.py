"""Commands that create submissions."""

from typing import Annotated

import typer

from tiltyard import Client
from tiltyard_cli.commands.options import Id, Json, Wait, connect, wait_until_deployed
from tiltyard_cli.files.submissions import Draft, draft_of, with_changes
from tiltyard_cli.output import terminal

app = typer.Typer()
PANEL = "Submit"

Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Set a field, as in temperature=0.8. Repeatable."),
]


@app.command(rich_help_panel=PANEL)
def submit(
    source: Annotated[str, typer.Argument(metavar="REPO|FOLDER|FILE", help="FILE is a submission in JSON or YAML.")],
    profile: Annotated[str | None, typer.Option(help="s0 (the default), q4, fp8 or none.")] = None,
    changes: Changes = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Submit a model. A file may also hold a blend or a function."""
    draft = with_changes(draft_of(source), changes or []) | ({"quantization_profile": profile} if profile else {})
    with connect() as client:
        _send(client, draft, None, wait, as_json)


@app.command(rich_help_panel=PANEL)
def resubmit(
    submission_id: Id,
    changes: Changes = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Deactivate the old one once the new is deployed.")
    ] = False,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Make a new submission from an old one, on the same commit unless you set `revision`."""
    with connect() as client:
        old = client.record(submission_id)
        draft = old.submission.model_dump(mode="json")
        if "model_repo" in draft:
            moved = with_changes(draft, changes or [])["model_repo"] != draft["model_repo"]
            draft["revision"] = None if moved else old.commit or draft["revision"]
        _send(client, with_changes(draft, changes or []), old.submission_id if replace else None, wait, as_json)


def _send(client: Client, draft: Draft, replaces: str | None, wait: bool, as_json: bool) -> None:
    submission_id = client.submit(draft, replaces=replaces)
    if wait:
        wait_until_deployed(client, submission_id, as_json)
    elif as_json:
        terminal.print_json({"submission_id": submission_id})
    else:
        terminal.out.print(submission_id)
        terminal.err.print(f"Follow it with: tiltyard logs -f {submission_id}", style="dim")
