"""Reads the records of a data set that was saved as JSON, in the layouts that the usual tools write."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tiltyard.validation import parse_json

_LIST_KEYS = ("data", "rows", "train", "examples", "records")
"""Under which an object may hold the list of records."""


def parse_records(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Yields each record of JSON Lines or of one JSON value, with the words that name its place in an error."""
    lines = [line.strip() for line in text.split("\n")]
    filled = [line for line in lines if line]
    if len(filled) > 1 and (_is_whole(filled[0]) or not _spans_lines(filled)):
        for number, line in enumerate(lines, 1):
            if line:
                place = f"{path}, line {number}"
                yield place, parse_json(line, place)
    elif filled:
        value = parse_json(text, str(path) if filled[0].startswith("[") else f"{path}, line 1")
        records = _records_in(value)
        if records is None:
            yield f"{path}, line {lines.index(filled[0]) + 1}", value
        else:
            yield from ((f"{path}, entry {number}", record) for number, record in enumerate(records, 1))


def _is_whole(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _spans_lines(lines: list[str]) -> bool:
    """Tells an indented value from JSON Lines whose first line is broken."""
    return lines[0].startswith("[") or not _is_whole(lines[-1])


def _records_in(value: Any) -> list[Any] | None:
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or not value or value.keys() & {"messages", "chat_history"}:
        return None
    if {"columns", "data"} <= value.keys() and isinstance(value["columns"], list):  # pandas' `split`.
        names = list(map(str, value["columns"]))
        rows = value["data"] if isinstance(value["data"], list) else []
        return [dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in rows]
    for key in _LIST_KEYS:
        if isinstance(value.get(key), list):
            return [_without_row_wrapper(record) for record in value[key]]
    columns = list(value.values())
    if all(isinstance(column, dict) and column and all(map(str.isdigit, column)) for column in columns):
        return [{name: column.get(row) for name, column in value.items()} for row in columns[0]]  # pandas' default.
    return None


def _without_row_wrapper(record: Any) -> Any:
    """The hub's data set viewer puts each record under `row`."""
    return record["row"] if isinstance(record, dict) and {"row", "row_idx"} <= record.keys() else record
