"""Shows an upload: a bar on a terminal, and anywhere only a line for what was sent and one for what was left out."""

from pathlib import Path

from rich import filesize
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn, TransferSpeedColumn

from tiltyard import Client, UploadedFolder, UploadProgress
from tiltyard.errors import some_of
from tiltyard_cli.output import terminal

_MAX_NAMED = 12
_DESCRIPTIONS = {"hashing": "Hashing {}", "sending": "Sending {}", "waiting": "Waiting for another upload of {}"}


def upload_showing_progress(client: Client, folder: Path) -> UploadedFolder:
    description = TextColumn("{task.description}", markup=False)
    columns = (description, BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=terminal.err, transient=True, disable=not terminal.err.is_terminal) as bar:
        task = bar.add_task("", total=None)

        def show(progress: UploadProgress) -> None:
            if progress.done == 0:
                bar.reset(task, total=progress.size, description=_DESCRIPTIONS[progress.step].format(progress.name))
            bar.update(task, completed=progress.done)

        uploaded = client.upload(folder, on_progress=show)
    terminal.err.print(_describe_sent(uploaded), style="dim")
    if uploaded.left_out:
        named = some_of(uploaded.left_out, _MAX_NAMED)
        terminal.err.print(f"Left out what the model does not need: {named}.", style="dim")
    return uploaded


def _describe_sent(uploaded: UploadedFolder) -> str:
    if not uploaded.sent:
        return f"Sent nothing: the server has the {_count(uploaded.skipped)} already."
    if uploaded.skipped:
        return f"Sent {_count(uploaded.sent)}, and skipped {_count(uploaded.skipped)} that the server has already."
    return f"Sent {_count(uploaded.sent)}."


def _count(sizes: dict[str, int]) -> str:
    files = "1 file" if len(sizes) == 1 else f"{len(sizes)} files"
    return f"{files} ({filesize.decimal(sum(sizes.values()))})"
