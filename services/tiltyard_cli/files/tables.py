"""Reads columns from a table, whether it was saved as CSV or as JSON."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tiltyard.errors import PermanentError
from tiltyard_cli.files.spreadsheets import Columns, column_key, read_csv
from tiltyard_conversations.json_records import parse_records
from tiltyard_process.textfiles import read_text

MAX_BYTES = 512 * 2**20
"""An export may have whole conversations beside each vote."""
_JSON_START = re.compile(r'[\s\ufeff]*(?:\[\s*[{\]]|\{\s*")')


class Row(NamedTuple):
    place: str
    """The words that name it in an error."""
    cells: dict[str, Any]
    """A cell is text, unless JSON has a list or an object there."""


def read_table(path: Path, *layouts: Columns) -> Iterator[Row]:
    """Reads the columns of the first layout that the file has. An error names those of the first."""
    text = read_text(path, max_bytes=MAX_BYTES)
    if _JSON_START.match(text):
        return (Row(place, _cells_of(record, layouts, place)) for place, record in parse_records(text, path))
    for columns in layouts:
        if (rows := read_csv(text, columns, path)) is not None:
            return (Row(f"{path}, line {line}", dict(zip(columns, cells, strict=True))) for line, cells in rows)
    raise PermanentError(f"{path} has no header row with the columns {', '.join(layouts[0])}. Add one, or rename them.")


def read_json_records(path: Path) -> Iterator[tuple[str, Any]] | None:
    """Reads whole records, each with the words that name it in an error. Returns None if the file is no JSON."""
    text = read_text(path, max_bytes=MAX_BYTES)
    is_json = path.suffix.lower() in (".json", ".jsonl") or _JSON_START.match(text)
    return parse_records(text, path) if is_json else None


def _cells_of(record: Any, layouts: Sequence[Columns], place: str) -> dict[str, Any]:
    fields = {column_key(name): value for name, value in record.items()} if isinstance(record, dict) else {}
    for columns in layouts:
        present = [[key for key in map(column_key, (name, *columns[name])) if key in fields] for name in columns]
        if all(present):
            return {name: _as_cell(fields[keys[0]]) for name, keys in zip(columns, present, strict=True)}
    raise PermanentError(f"{place} should be an object with {', '.join(layouts[0])}. Add them, or rename its fields.")


def _as_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return value
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_missing else str(value).strip()


def text_of(row: Row, column: str) -> str:
    cell = row.cells[column]
    if not isinstance(cell, str):
        raise PermanentError(f"{row.place}: {column} should be text, and not a list or an object.")
    return cell
