"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable
from typing import TextIO

from tiltyard_cli.output.terminal import printable

_FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-+=@\uff0b\uff0d\uff1d\uff20])""")


def write_rows(rows: Iterable[Iterable[object]], out: TextIO) -> None:
    csv.writer(out, lineterminator="\n").writerows(map(_escape_formulas, row) for row in rows)


def _escape_formulas(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula, also after a semicolon or a tab."""
    return _FORMULA_START.sub(r"\1'", printable(cell)) if isinstance(cell, str) else cell
