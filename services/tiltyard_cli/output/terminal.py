"""What the commands print. Text from users and models is shown as text: never as markup or control codes."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tiltyard import Client, LogEntry, Record, Status

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_LEVEL_STYLES = {"WARNING": "yellow", "ERROR": "red"}
_STATUS_STYLES = {Status.PENDING: "yellow", Status.DEPLOYED: "green", Status.FAILED: "red"}


def plain(text: object) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", str(text))


def print_json(value: BaseModel | Any) -> None:
    print(json.dumps(value, indent=2, default=lambda model: model.model_dump(mode="json")))


def status_text(status: Status) -> Text:
    return Text(status, _STATUS_STYLES.get(status, "dim"))


def log_line(line: LogEntry, label: str = "") -> Text:
    entry = plain(line.entry).replace("\n", "\n" + " " * 10)
    time = line.timestamp.astimezone().strftime("%H:%M:%S")
    return Text.assemble((f"{time}  ", "dim"), (label, "cyan"), (entry, _LEVEL_STYLES.get(line.level, "")))


def print_table(headings: list[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(plain(cell)) for cell in row))
    # A pipe has no width, and an id that is folded there cannot be copied.
    (out if out.is_terminal else Console(width=200)).print(table, soft_wrap=False)


def watch(
    client: Client, submission_id: str, until: Callable[[Record], object], console: Console, *, logs_from: int = 0
) -> tuple[Record, int]:
    """Print the log as it grows. Returns the record that met `until`, and the number of the next log entry."""
    records = client.follow(submission_id, logs_from=logs_from)
    with console.status("") as spinner:
        while True:
            record = next(records)
            for line in record.logs:
                console.print(log_line(line))
            logs_from += len(record.logs)
            if until(record):
                return record, logs_from
            spinner.update(Text(f"{submission_id}: {activity(record)}", "dim"))


def activity(record: Record) -> str:
    if record.waiting:
        return f"{record.status}. {record.waiting.reason}"
    if record.stage:
        return f"{record.status}, at {record.stage}" + (
            "" if record.stage in record.stages else " (waiting for a worker)"
        )
    running = [stage for stage, timing in record.stages.items() if timing.state == "running"]
    return ", ".join([record.status, *(f"{stage} under way" for stage in running)])


def marks(record: Record) -> str:
    return ", ".join(["champion"] * record.champion + ["pinned"] * record.pinned)
