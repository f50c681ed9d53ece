"""CSV as spreadsheets save and open it: any usual delimiter, titles above the header, empty rows, any case."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import NamedTuple, TextIO

from tiltyard.errors import PermanentError

DELIMITERS = ",;\t|"
MAX_HEADER_ROW = 30
_NOISE = re.compile(r"\x1b\[[0-9;]*m|[\x00\ufeff]|^```.*$", re.MULTILINE)
"""Colour codes, padding, the byte order marks of joined files, and Markdown fences."""
_PADDING_AFTER_QUOTE = re.compile(rf'" ++(?=[{DELIMITERS}]|$)')
_FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-+=@\uff0b\uff0d\uff1d\uff20])""")


Columns = Mapping[str, Sequence[str]]
"""Each column's name, and its other names."""


class CsvRow(NamedTuple):
    line: int
    cells: list[str]


class _ParsedRow(NamedTuple):
    line: int
    """The last of its lines."""
    cells: list[str]
    source: list[str]
    """Its lines as they were written. A quoted cell may span several."""


def read_csv(text: str, columns: Columns, path: Path) -> Iterator[CsvRow] | None:
    """Read the cells of the given columns from each row, or None if no header has them all."""
    text = _NOISE.sub("", text)
    for delimiter in DELIMITERS:
        rows = _parse_rows(text, delimiter, path)
        for header in islice(rows, MAX_HEADER_ROW):
            indexes = _find_columns(header.cells, columns, path)
            if indexes is not None:
                # Quotes are checked only from here on, since they look wrong under a delimiter that is not the file's.
                checked = _refuse_stray_quotes(chain([header], rows), delimiter, path)
                return _select_cells(checked, header.cells, indexes, path)
    return None


def _find_columns(header: list[str], columns: Columns, path: Path) -> list[int] | None:
    """Find each column's index, or return None if this row is not the header."""
    names = [column_key(cell) for cell in header]
    indexes = []
    for column, aliases in columns.items():
        present = [name for name in map(column_key, (column, *aliases)) if name in names]
        if not present:
            return None
        indexes.append(names.index(present[0]))
    for index in indexes:
        if names.count(names[index]) > 1:
            raise PermanentError(f"{path} has two columns named {header[index]!r}. Rename one.")
    return indexes


def column_key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _parse_rows(text: str, delimiter: str, path: Path) -> Iterator[_ParsedRow]:
    csv.field_size_limit(2**30)  # An export may have whole conversations in a column that we do not read.
    lines, sources = tee(io.StringIO(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    previous_line = 0
    try:
        for row in reader:
            source = list(islice(sources, reader.line_num - previous_line))
            previous_line = reader.line_num
            cells = [cell.strip() for cell in row]
            if any(cells) or len(source) > 1:
                yield _ParsedRow(reader.line_num, cells, source)
    except csv.Error as error:
        raise PermanentError(f"{path}, line {reader.line_num}: {error}") from error


def _refuse_stray_quotes(rows: Iterable[_ParsedRow], delimiter: str, path: Path) -> Iterator[CsvRow]:
    """A stray quote makes one cell of the rows after it, so a row of several lines must be quoted strictly."""
    for line, cells, source in rows:
        if len(source) > 1 and not _is_strictly_quoted(source, delimiter):
            raise PermanentError(
                f"{path}, line {line - len(source) + 1}: a quote opens a cell and does not close it, so the lines "
                'after it would be lost. Remove it, or put the cell in quotes and write the quote as "".'
            )
        if any(cells):
            yield CsvRow(line, cells)


def _is_strictly_quoted(source: list[str], delimiter: str) -> bool:
    unpadded = [_PADDING_AFTER_QUOTE.sub('"', line) for line in source]
    try:
        list(csv.reader(unpadded, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _select_cells(rows: Iterator[CsvRow], header: list[str], indexes: list[int], path: Path) -> Iterator[CsvRow]:
    for line, row in rows:
        if any(row[len(header) :]):
            raise PermanentError(
                f"{path}, line {line}: more cells than the header has. Quote a value that holds the delimiter."
            )
        if row != header:  # Files that were joined repeat it.
            yield CsvRow(line, [row[index] if index < len(row) else "" for index in indexes])


def write_rows(rows: Iterable[Iterable[object]], out: TextIO) -> None:
    """Write CSV that is safe to open in a spreadsheet."""
    csv.writer(out, lineterminator="\n").writerows(map(_escape_formulas, row) for row in rows)


def _escape_formulas(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula, also after a semicolon or a tab."""
    return _FORMULA_START.sub(r"\1'", cell) if isinstance(cell, str) else cell
