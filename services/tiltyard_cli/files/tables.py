"""Reads columns from a table: JSON, or CSV with any usual delimiter, titles above the header, and empty rows."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from tiltyard.errors import PermanentError
from tiltyard_conversations.json_records import parse_records
from tiltyard_process.textfiles import read_text

MAX_BYTES = 512 * 2**20
"""An export may have whole conversations beside each vote."""
DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 100
_JSON_START = re.compile(r'\s*(?:\[\s*[{\]]|\{\s*")')
_NOISE = re.compile(r"\x1b\[[0-9;]*m|\x00")
"""Colour codes, and padding with NULs."""
_CLOSING_FENCE = ["```"]
"""The last row of a table that was copied from Markdown. The opening fence passes for a title."""
# Spreadsheets write TRUE and FALSE in their own language.
_YES = "1 true t yes y wahr vrai verdadero verdadeiro vero waar ja oui"
_NO = "0 false f no n falsch faux falso onwaar nein non"
_FLAGS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_FLAG_FORMATTING = re.compile(r"([.,]0*)?e\+?0+$|[.,]0*$|(?<=\w)[\s_-]+|^'")
"""What is written around a flag: `1.0E+00`, `1,0`, the gap in `not toxic`, and a spreadsheet's apostrophe."""

Columns = Mapping[str, Sequence[str]]
"""Each column's name, and its other names."""


class Row(NamedTuple):
    place: str
    """The words that name it in an error."""
    cells: dict[str, Any]
    """A cell is text, unless JSON has a list or an object there."""

    def text(self, column: str) -> str:
        cell = self.cells[column]
        if not isinstance(cell, str):
            raise PermanentError(f"{self.place}: {column} should be text, and not a list or an object.")
        return cell

    def flag(self, column: str, own_words: Mapping[str, bool], advice: str) -> bool:
        """Reads a yes or a no, as a spreadsheet writes it or as one of the column's `own_words`."""
        text = self.text(column)
        word = _FLAG_FORMATTING.sub("", text.casefold())
        flag = own_words.get(word, _FLAGS.get(word))
        if flag is None:
            raise PermanentError(f"{self.place}: {column} is {text[:40]!r}. {advice}")
        return flag


def read_table(path: Path, *layouts: Columns) -> Iterator[Row]:
    """Reads the columns of the first layout that the file has. An error names those of the first."""
    text = read_text(path, max_bytes=MAX_BYTES)
    if is_json(text, path):
        return (_json_row(record, place, layouts) for place, record in parse_records(text, path))
    return parse_csv(text, path, *layouts)


def is_json(text: str, path: Path) -> bool:
    return path.suffix.lower() in (".json", ".jsonl") or _JSON_START.match(text) is not None


def _find_columns(names: Iterable[str], layouts: Sequence[Columns], place: object) -> dict[str, int] | None:
    """The position of each column of the first layout that these names have."""
    keys = [_key(name) for name in names]
    for columns in layouts:
        present = {column: [key for key in map(_key, (column, *columns[column])) if key in keys] for column in columns}
        if all(present.values()):
            for column, (key, *_) in present.items():
                if keys.count(key) > 1:
                    raise PermanentError(f"{place} has two columns named {column!r}. Rename one.")
            return {column: keys.index(key) for column, (key, *_) in present.items()}
    return None


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _json_row(record: Any, place: str, layouts: Sequence[Columns]) -> Row:
    positions = _find_columns(record, layouts, place) if isinstance(record, dict) else None
    if positions is None:
        raise PermanentError(
            f"{place} should be an object with {', '.join(layouts[0])}. Add them, or rename its fields."
        )
    values = list(record.values())
    return Row(place, {column: _as_cell(values[position]) for column, position in positions.items()})


def _as_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return value
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_missing else str(value).strip()


def parse_csv(text: str, path: Path, *layouts: Columns) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(_NOISE.sub("", text)).readlines()
    skipped, delimiter, header, positions = _find_header(lines[:MAX_HEADER_LINE], layouts, path)
    for place, cells in _csv_rows(lines, skipped, delimiter, path):
        if any(cells[len(header) :]):
            raise PermanentError(f"{place}: more cells than the header has. Quote a value that holds the delimiter.")
        if any(cells) and cells not in (header, _CLOSING_FENCE):  # Files that were joined repeat the header.
            cells += [""] * (len(header) - len(cells))
            yield Row(place, {column: cells[position] for column, position in positions.items()})


def _find_header(
    lines: list[str], layouts: Sequence[Columns], path: Path
) -> tuple[int, str, list[str], dict[str, int]]:
    """It is the first line that has the columns under some delimiter, which is then the file's."""
    for skipped, delimiter in product(range(len(lines)), DELIMITERS):
        reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
        header = [name.strip() for name in next(reader)]
        if positions := _find_columns(header, layouts, path):
            return skipped, delimiter, header, positions
    raise PermanentError(f"{path} has no header row with the columns {', '.join(layouts[0])}. Add one, or rename them.")


def _csv_rows(lines: list[str], skipped: int, delimiter: str, path: Path) -> Iterator[tuple[str, list[str]]]:
    """Quoting is strict, since a stray quote would make one cell of the rows after it. Spaces may follow a quote."""
    quoted_cell = rf'(?<![^\n{delimiter}])( *+"(?:[^"]++|"")*+") *'
    unpadded = io.StringIO(re.sub(quoted_cell, r"\1", "".join(lines[skipped:])))
    reader = csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"{path}, line {skipped + 1}"
    try:
        for cells in reader:
            yield place, [cell.strip() for cell in cells]
            place = f"{path}, line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise PermanentError(
            f"{place}: a quote opens a cell, and does not close it at its end. "
            'Remove it, or put the cell in quotes and write the quote as "".'
        ) from error
