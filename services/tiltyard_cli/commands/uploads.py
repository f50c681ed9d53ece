"""`tiltyard uploads`: shows and frees what `submit --upload` has stored."""

from typing import Annotated

import typer
from rich import filesize

from tiltyard.uploads import UploadSummary, UploadUsage
from tiltyard_cli.commands.connections import connect
from tiltyard_cli.commands.options import Json
from tiltyard_cli.output import terminal

app = typer.Typer(name="uploads", help="List and remove your uploads.")


@app.command("list")
def list_uploads(as_json: Json = False) -> None:
    """List the uploads of this key's owner, and how much of its quota they take."""
    usage = connect().uploads()
    listing = terminal.table(["Upload", "Size", "Last used", "Kept by"], map(_upload_row, usage.uploads))
    terminal.show(usage, as_json, listing if usage.uploads else None, _describe_usage(usage))


@app.command()
def remove(
    upload_id: Annotated[str, typer.Argument(metavar="UPLOAD", help="As `uploads list` shows it.")],
    as_json: Json = False,
) -> None:
    """Remove an upload that no live submission names, to free its quota now."""
    usage = connect().remove_upload(upload_id)
    terminal.show(usage, as_json, f"{upload_id} is removed. {_describe_usage(usage)}")


def _upload_row(upload: UploadSummary) -> list[object]:
    last_used = terminal.local_time(upload.last_used)
    return [upload.upload_id, filesize.decimal(upload.size), last_used, ", ".join(upload.submissions)]


def _describe_usage(usage: UploadUsage) -> str:
    return f"Uploads take {filesize.decimal(usage.used)} of this key's {filesize.decimal(usage.quota)}."
