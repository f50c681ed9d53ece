"""Commands that create submissions."""

from functools import partial
from typing import Annotated

import typer

from tiltyard import Client, Record
from tiltyard.arenas import CHAMPION
from tiltyard.upload_transfer import with_upload
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import ArenaOption, Calibrate, Id, IdempotencyKey, Json, ProfileOption, Wait
from tiltyard_cli.files.submissions import apply_changes, load_submission_fields, resubmitted_fields, with_profile
from tiltyard_cli.output import terminal
from tiltyard_cli.output.progress import wait_until_deployed
from tiltyard_cli.output.upload_progress import upload_showing_progress

Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="As in temperature=0.8, or system_prompt=@FILE. Repeatable."),
]
PresetName = Annotated[str | None, typer.Option(metavar="NAME", help="assistant: whole answers. chaiverse: one line.")]
Shadow = Annotated[bool, typer.Option("--shadow", help="Keep it from people until `tiltyard enter` or `promote`.")]


def submit(
    source: Annotated[str, typer.Argument(metavar="REPO|FOLDER|FILE", help="FILE is a submission in JSON or YAML.")],
    profile: ProfileOption = None,
    calibrate: Calibrate = False,
    upload: Annotated[bool, typer.Option("--upload", help="Send the folder from this machine.")] = False,
    changes: Changes = None,
    preset: PresetName = None,
    shadow: Shadow = False,
    arena: ArenaOption = None,
    idempotency_key: IdempotencyKey = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Submit a model. A file may also hold a blend or a function."""
    fields = apply_changes(load_submission_fields(source), changes or [])
    fields = with_profile(fields, profile, calibrate=calibrate)
    options = {"preset": preset, "shadow": shadow, "arena": arena}
    fields |= {name: value for name, value in options.items() if value}
    client = connect()
    if upload:
        client.arena(fields.get("arena"))  # A misspelt arena is refused before the files are sent.
        fields = with_upload(fields, partial(upload_showing_progress, client))
    _report(client, client.submit(fields, idempotency_key=idempotency_key), wait, as_json)


def resubmit(
    submission_id: Id,
    changes: Changes = None,
    preset: PresetName = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Once it is deployed, it takes the old one's place and title.")
    ] = False,
    shadow: Shadow = False,
    arena: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where it competes; by default the old one's.")
    ] = None,
    idempotency_key: IdempotencyKey = None,
    wait: Wait = False,
    as_json: Json = False,
) -> None:
    """Make a new submission from an old one, on the same commit unless that failed or you set `revision`.

    A shadow's is a shadow too, unless you set shadow=false. Name another arena's champion as NAME/champion.
    """
    changes = list(changes or [])
    if preset:
        changes.append(f"preset={preset}")
    client = connect()
    old = client.record(f"{arena}/{CHAMPION}" if arena and submission_id == CHAMPION else submission_id)
    placed = old.model_copy(update={"arena": arena or old.arena, "shadow": shadow or old.shadow})
    fields = resubmitted_fields(placed, changes)
    replaces = _place_of(old) if replace else None
    _report(client, client.submit(fields, replaces=replaces, idempotency_key=idempotency_key), wait, as_json)


def _place_of(old: Record) -> str:
    """A replacement that never took over leaves its place to the one that mends it."""
    return old.replaces if old.replaces and not old.is_active else old.submission_id


def _report(client: Client, submission_id: str, wait: bool, as_json: bool) -> None:
    if wait:
        wait_until_deployed(client, submission_id, as_json)
    elif as_json:
        terminal.print_json({"submission_id": submission_id})
    else:
        terminal.out.print(submission_id)
        terminal.err.print(f"Follow it with: tiltyard logs -f {submission_id}", style="dim")
