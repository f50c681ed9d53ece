"""CSV as spreadsheets save and open it: any usual delimiter, titles above the header, empty rows, any case."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from tiltyard.errors import PermanentError
from tiltyard.textfiles import read_text

DELIMITERS = ",;\t|"
HEADER_WITHIN = 30
_DEBRIS = re.compile(r"\x1b\[[0-9;]*m|[\x00\ufeff]|^```.*$", re.MULTILINE)
"""Colour codes, padding, the byte order marks of joined files, and Markdown fences."""

Row = tuple[int, list[str]]


def read_columns(path: Path, columns: Mapping[str, Sequence[str]]) -> Iterator[Row]:
    """Each row's line number, and its cells in the wanted columns. `columns` gives each one's other names."""
    text = _DEBRIS.sub("", read_text(path))
    accepted = [[_plain(name) for name in (column, *others)] for column, others in columns.items()]
    for delimiter in DELIMITERS:
        rows = _rows(text, delimiter, path)
        for _, (_, header) in zip(range(HEADER_WITHIN), rows, strict=False):
            names = [_plain(cell) for cell in header]
            places = [next((names.index(name) for name in choices if name in names), -1) for choices in accepted]
            if -1 not in places:
                if twice := [header[place] for place in places if names.count(names[place]) > 1]:
                    raise PermanentError(f"{path} has two columns named {twice[0]!r}. Rename one.")
                return _cells(rows, header, places, path)
    raise PermanentError(f"{path} has no header row with the columns {', '.join(columns)}. Add one, or rename them.")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    csv.field_size_limit(2**30)  # An export may have whole conversations in a column that we do not read.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise PermanentError(f"{path}, line {reader.line_num}: {error}") from error


def _cells(rows: Iterator[Row], header: list[str], places: list[int], path: Path) -> Iterator[Row]:
    for line, row in rows:
        if any(row[len(header) :]):
            raise PermanentError(
                f"{path}, line {line}: more cells than the header has. Quote a value that holds the delimiter."
            )
        if row != header:  # Files that were joined repeat it.
            yield line, [row[place] if place < len(row) else "" for place in places]


def write_rows(rows: Iterable[Iterable[object]], out: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe first, also after a semicolon or a tab."""

    def inert(cell: object) -> object:
        return (
            re.sub(r"""(^|[;\t\r\n])(?=[\s"]*[-+=@\uff0b\uff0d\uff1d\uff20])""", r"\1'", cell)
            if isinstance(cell, str)
            else cell
        )

    csv.writer(out, lineterminator="\n").writerows(map(inert, row) for row in rows)
