"""Prints a submission's log as it grows."""

from collections.abc import Callable, Iterator

from rich.console import Console
from rich.text import Text

from tiltyard import Client, LogEntry, Record, Status, TiltyardError
from tiltyard_cli.output import terminal

_LEVEL_STYLES = {"WARNING": "yellow", "ERROR": "red"}
_INDENT = " " * len("00:00:00  ")


def print_log_until(
    records: Iterator[Record], until: Callable[[Record], bool], console: Console = terminal.err
) -> Record:
    """Print the log entries of `Client.follow` as they come, and return the record that met `until`."""
    with console.status("") as spinner:
        while True:
            record = next(records)
            for line in record.logs:
                console.print(log_line(line))
            if until(record):
                return record
            spinner.update(Text(f"{record.submission_id}: {terminal.describe_activity(record)}", "dim"))


def wait_until_deployed(client: Client, submission_id: str, as_json: bool, logs_from: int = 0) -> None:
    """Do what `--wait` promises: print the log, and fail unless the submission ends up deployed."""
    records = client.follow(submission_id, logs_from=logs_from)
    record = print_log_until(records, lambda record: record.status is not Status.PENDING)
    if as_json:
        terminal.print_json(client.record(submission_id))
    if record.status is not Status.DEPLOYED:
        reason, _, _ = (record.status_reason or "").partition("\n")
        raise TiltyardError(f"{submission_id} was not deployed: its status is {record.status}. {reason}")
    if not as_json:
        terminal.out.print(f"{submission_id} is deployed. Try: tiltyard chat {submission_id}")


async def print_progress(line: str) -> None:
    """For the commands that do a service's work by themselves."""
    terminal.err.print(line, style="dim")


def log_line(line: LogEntry) -> Text:
    entry = terminal.printable(line.entry).replace("\n", "\n" + _INDENT)
    time = line.timestamp.astimezone().strftime("%H:%M:%S")
    return Text.assemble((f"{time}  ", "dim"), (entry, _LEVEL_STYLES.get(line.level, "")))
