"""Commands that create submissions."""

from functools import partial
from typing import Annotated

import typer

from tiltyard import Client
from tiltyard.upload_transfer import with_upload
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import Id, Json, Wait
from tiltyard_cli.files.submissions import apply_changes, changes_to, load_submission_fields, make_way_for_preset
from tiltyard_cli.output import terminal
from tiltyard_cli.output.progress import wait_until_deployed
from tiltyard_cli.output.upload_progress import upload_showing_progress

app = typer.Typer()
PANEL = "Submit"

Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="As in temperature=0.8, or system_prompt=@FILE. Repeatable."),
]
PresetName = Annotated[str | None, typer.Option(metavar="NAME", help="assistant: defaults for long answers.")]
IdempotencyKey = Annotated[
    str | None,
    typer.Option(metavar="KEY", help="Commands with the same key make one submission; by default a random one."),
]


@app.command(rich_help_panel=PANEL)
def submit(
    source: Annotated[str, typer.Argument(metavar="REPO|FOLDER|FILE", help="FILE is a submission in JSON or YAML.")],
    profile: Annotated[str | None, typer.Option(help="s0 (the default), q4, fp8 or none.")] = None,
    upload: Annotated[bool, typer.Option("--upload", help="Send the folder from this machine.")] = False,
    changes: Changes = None,
    preset: PresetName = None,
    idempotency_key: IdempotencyKey = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Submit a model. A file may also hold a blend or a function."""
    fields = apply_changes(load_submission_fields(source), changes or [])
    if preset:
        fields["preset"] = preset
    if profile:
        fields["quantization_profile"] = profile
    with connect() as client:
        if upload:
            fields = with_upload(fields, partial(upload_showing_progress, client))
        _report(client, client.submit(fields, idempotency_key=idempotency_key), wait, as_json)


@app.command(rich_help_panel=PANEL)
def resubmit(
    submission_id: Id,
    changes: Changes = None,
    preset: PresetName = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Deactivate the old one once the new is deployed.")
    ] = False,
    idempotency_key: IdempotencyKey = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Make a new submission from an old one, on the same commit unless you set `revision`."""
    changes = list(changes or [])
    if preset:
        changes.append(f"preset={preset}")
    with connect() as client:
        old = client.record(submission_id)
        fields = make_way_for_preset(old.submission.model_dump(mode="json"), changes)
        if "model_repo" in fields:
            same_repo = apply_changes(fields, changes_to("model_repo", changes))["model_repo"] == fields["model_repo"]
            if not same_repo:
                fields["revision"] = None
                fields["upload"] = None
            elif old.commit:
                fields["revision"] = old.commit
        replaces = old.submission_id if replace else None
        fields = apply_changes(fields, changes)
        _report(client, client.submit(fields, replaces=replaces, idempotency_key=idempotency_key), wait, as_json)


def _report(client: Client, submission_id: str, wait: bool, as_json: bool) -> None:
    if wait:
        wait_until_deployed(client, submission_id, as_json)
    elif as_json:
        terminal.print_json({"submission_id": submission_id})
    else:
        terminal.out.print(submission_id)
        terminal.err.print(f"Follow it with: tiltyard logs -f {submission_id}", style="dim")
