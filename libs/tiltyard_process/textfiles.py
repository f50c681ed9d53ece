"""Reads a person's text file, however their editor or spreadsheet saved it."""

import io
import json
import logging
from collections.abc import Iterator
from pathlib import Path

from tiltyard.errors import PermanentError

_BINARY_FORMATS = {
    b"PK\x03\x04": "a workbook or an archive. Save it as plain text, such as CSV",
    b"PAR1\x15": "a Parquet file. Save it as JSON Lines, as with pandas' to_json(orient='records', lines=True)",
    b"\x1f\x8b": "compressed. Unpack it with gunzip",
}

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It warns of lost characters even for an empty file.


def read_text(path: Path, *, max_bytes: int | None = None) -> str:
    """Read UTF-8, UTF-16 or Windows-1252, and return the text without a byte order mark and with `\\n` line ends."""
    from bs4.dammit import UnicodeDammit  # It is slow to import, and most commands read no file.

    try:
        with path.open("rb") as file:
            raw = file.read(-1 if max_bytes is None else max_bytes + 1)  # A pipe or a device has no size to ask for.
    except OSError as error:
        raise PermanentError(f"Cannot read {path}: {error.strerror}") from error
    if max_bytes is not None and len(raw) > max_bytes:
        raise PermanentError(f"{path} is larger than {max_bytes:,} bytes. Check that it is the right file.")
    for signature, description in _BINARY_FORMATS.items():
        if raw.startswith(signature):
            raise PermanentError(f"{path} is {description}.")
    # UnicodeDammit knows UTF-16 only by its byte order mark. The json module also knows it without one.
    unicode_encoding = json.detect_encoding(raw)
    decoded = UnicodeDammit(raw, user_encodings=[unicode_encoding, "cp1252"])
    text = decoded.unicode_markup or ""
    # It never fails: it guesses another encoding, or replaces what it cannot read. Neither is the file's text.
    accepted = ("utf-8", "cp1252") if unicode_encoding.startswith("utf-8") else ("utf-16", "utf-32")
    if text and (decoded.contains_replacement_characters or not str(decoded.original_encoding).startswith(accepted)):
        raise PermanentError(f"{path} is not text in an encoding that Tiltyard knows. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> Iterator[str]:
    """Stream a UTF-8 or UTF-16 file that may not fit in memory. A byte that is not text in it is an error."""
    try:
        with path.open("rb") as raw:
            yield from io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)))
    except OSError as error:
        raise PermanentError(f"Cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise PermanentError(f"{path} is not whole text in UTF-8 or UTF-16.") from error
