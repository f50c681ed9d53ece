"""Reads a person's text file, however their editor or spreadsheet saved it."""

import io
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path

from tiltyard.errors import PermanentError

_ANY_BYTES = "latin-1"
"""It decodes anything, which keeps UnicodeDammit from going on to guess."""
_MARKS = re.compile(r"^\ufeff+|\A(?:ÿþ|þÿ)\Z", re.MULTILINE)
"""Files that were joined keep their byte order marks, and that of an empty file in UTF-16 is read as two letters."""

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It warns of lost characters even for an empty file.


def read_text(path: Path, *, max_bytes: int | None = None) -> str:
    """Read UTF-8, UTF-16 or Windows-1252, and return the text without byte order marks and with `\\n` line ends."""
    from bs4.dammit import UnicodeDammit  # It is slow to import, and most commands read no file.

    try:
        with path.open("rb") as file:
            raw = file.read(-1 if max_bytes is None else max_bytes + 1)  # A pipe or a device has no size to ask for.
    except OSError as error:
        raise PermanentError(f"Cannot read {path}: {error.strerror}") from error
    if max_bytes is not None and len(raw) > max_bytes:
        raise PermanentError(f"{path} is larger than {max_bytes:,} bytes. Check that it is the right file.")
    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252", _ANY_BYTES])
    text = (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")
    if decoded.original_encoding == _ANY_BYTES or "\0" in text.partition("\n")[0]:
        raise PermanentError(
            f"{path} is not text in UTF-8, Windows-1252, or UTF-16 with a byte order mark. Save text as UTF-8, "
            "a workbook as CSV, and Parquet with pandas' to_json(orient='records'). Unpack a compressed file."
        )
    return _MARKS.sub("", text)


def read_lines(path: Path) -> Iterator[str]:
    """Stream JSON Lines that may not fit in memory. A byte that is not text in it is an error."""
    try:
        with path.open("rb") as raw:
            for line in io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4))):
                yield line.lstrip("\ufeff")
    except OSError as error:
        raise PermanentError(f"Cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise PermanentError(f"{path} is not whole text in UTF-8 or UTF-16. Unpack it, or save it as UTF-8.") from error
