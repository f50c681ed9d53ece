"""`tiltyard quantize`: runs the quantizer by itself, without a server."""

from pathlib import Path
from typing import Annotated

import typer

from tiltyard import ModelSubmission
from tiltyard.validation import validate
from tiltyard_cli.commands.options import Calibrate, Json, ProfileOption, new_folder
from tiltyard_cli.files.submissions import load_submission_fields, with_profile
from tiltyard_cli.output import terminal
from tiltyard_cli.output.progress import print_progress
from tiltyard_cli.signals import run_interruptibly
from tiltyard_process.settings import load_settings


def quantize(
    source: Annotated[str, typer.Argument(help="A hub repository or a folder.")],
    out: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    profile: ProfileOption = None,
    calibrate: Calibrate = False,
    revision: Annotated[str | None, typer.Option(help="A branch, tag or commit.")] = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Skip the comparison with the original.")] = False,
    as_json: Json = False,
) -> None:
    """Quantize a model into a folder. It needs no server."""
    from tiltyard_quantizer.standalone import quantize_standalone

    fields = with_profile(load_submission_fields(source), profile, calibrate=calibrate)
    if revision is not None:
        fields["revision"] = revision
    submission = validate(ModelSubmission, fields)
    settings = load_settings()
    folder = new_folder(out)
    report = run_interruptibly(
        quantize_standalone(submission, folder, settings, print_progress, check_damage=not no_check)
    )
    terminal.show(report, as_json, f"Wrote {out} ({report.size_bytes / 1e6:,.0f} MB).")
