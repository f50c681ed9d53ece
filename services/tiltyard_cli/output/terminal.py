"""What the commands print. Text from users and models is shown as text: never as markup or control codes."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime

from pydantic import BaseModel
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from tiltyard import Record, Status
from tiltyard.records import Summary

_STATUS_STYLES = {Status.PENDING: "yellow", Status.DEPLOYED: "green", Status.FAILED: "red"}
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u206f]")
"""The controls of C0 and C1 except tab and line feed, and Unicode's own, which break lines or reorder text."""


def printable(text: object) -> str:
    """Remove what a terminal would obey. The joiners stay, since emoji and some scripts are written with them."""
    return _CONTROLS.sub("", str(text))


class _SafeConsole(Console):
    """Makes all that it shows printable, so that no command can forget to. Rich adds its own codes afterwards."""

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else Segment(printable(segment.text), segment.style)


out = _SafeConsole(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = _SafeConsole(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


Part = str | Text | Table | None
"""A paragraph or a table of a command's output. None is left out."""


def show(result: object, as_json: bool, *description: Part) -> None:
    """Print a command's result as JSON, or else its description."""
    if as_json:
        print_json(result)
    else:
        print_parts(*description)


def print_parts(*parts: Part) -> None:
    for part in parts:
        if isinstance(part, Table):
            # A pipe has no width, and an id that is folded there cannot be copied.
            console = out if out.is_terminal else _SafeConsole(width=200)
            console.print(part, soft_wrap=False)
        elif part is not None:
            out.print(part)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=_fields_of))


def print_json_lines(values: Iterable[object]) -> None:
    """As in `print_json`, escapes keep the text whole, and out of the terminal's reach."""
    lines = [json.dumps(value, separators=(",", ":"), default=_fields_of) + "\n" for value in values]
    print("".join(lines), end="", flush=True)


def _fields_of(model: BaseModel) -> object:
    return model.model_dump(mode="json")


def status_text(status: Status) -> Text:
    return Text(status, _STATUS_STYLES.get(status, "dim"))


def table(headings: list[str], rows: Iterable[Iterable[object]], *, if_empty: str | None = None) -> Part:
    drawn = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        # Where the table is too wide, the other columns give way, so that an id can still be copied.
        drawn.add_column(heading, overflow="fold", no_wrap=heading == "Submission")
    for row in rows:
        drawn.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    return if_empty if if_empty and not drawn.rows else drawn


def fields(values: Iterable[tuple[str, object]]) -> Part:
    """Each name beside its value, unless that is empty."""
    return table(["", ""], ((name, value) for name, value in values if value))


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def describe_activity(record: Record) -> str:
    if record.waiting:
        return f"{record.status}. {record.waiting.reason}"
    if record.stage:
        note = "" if record.stage in record.stages else " (waiting for a worker)"
        return f"{record.status}, at {record.stage}{note}"
    running = [stage for stage, timing in record.stages.items() if timing.state == "running"]
    return ", ".join([record.status, *(f"{stage} under way" for stage in running)])


def describe_flags(record: Record | Summary) -> str:
    flags = {"champion": record.champion, "proposed": record.proposed, "shadow": record.shadow, "pinned": record.pinned}
    return ", ".join(flag for flag, is_set in flags.items() if is_set)


def standing_text(record: Record | Summary) -> Text:
    text = status_text(record.status)
    if flags := describe_flags(record):
        text.append(f", {flags}")
    return text


def describe_differences(differences: Mapping[str, str]) -> str:
    return " ".join(f"{field}={value}" for field, value in differences.items())
