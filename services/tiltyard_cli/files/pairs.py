"""Reads a file of preference pairs."""

import re
from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard_cli.files.tables import MAX_BYTES, Row, is_json, parse_csv
from tiltyard_conversations.json_records import parse_records
from tiltyard_conversations.pairs import Pair, pair_of
from tiltyard_process.textfiles import read_text

COLUMNS = {"prompt": ["question", "instruction"], "chosen": [], "rejected": []}
_MESSAGES_AS_TEXT = re.compile(r"""\[?\s*\{\s*["'](role|content|from|value)["']\s*:""")


def read_pairs(path: Path) -> list[Pair]:
    text = read_text(path, max_bytes=MAX_BYTES)
    records = parse_records(text, path) if is_json(text, path) else map(_checked_row, parse_csv(text, path, COLUMNS))
    pairs = [pair_of(record, place) for place, record in records]
    if not pairs:
        raise PermanentError(f"{path} holds no pairs. `tiltyard export preferences` writes them.")
    return pairs


def _checked_row(row: Row) -> Row:
    for column, cell in row.cells.items():
        if not cell:
            raise PermanentError(f"{row.place}: {column} is empty. Fill it in, or delete the row.")
        if _MESSAGES_AS_TEXT.match(cell):
            raise PermanentError(f"{row.place}: {column} holds messages, and not plain text. Save it as JSON Lines.")
    return row
