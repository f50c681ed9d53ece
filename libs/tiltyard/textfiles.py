"""Reads a person's text file, however their editor or spreadsheet saved it."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

from tiltyard.errors import PermanentError


def read_text(path: Path) -> str:
    """The file's text, without a byte order mark and with `\\n` line ends."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise PermanentError(f"Cannot read {path}: {error.strerror}") from error
    if raw.startswith(b"PK\x03\x04"):
        raise PermanentError(f"{path} is a workbook or an archive. Save it as plain text, such as CSV.")
    try:
        text = _decode(raw)
    except UnicodeDecodeError as error:
        raise PermanentError(f"{path} is not text in an encoding that Tiltyard knows. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> Iterator[str]:
    """For a file that may not fit in memory. A byte that is not text in its encoding is an error."""
    try:
        with path.open("rb") as raw:
            yield from io.TextIOWrapper(raw, _encoding(raw.peek(2)))
    except OSError as error:
        raise PermanentError(f"Cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise PermanentError(f"{path} is not whole text in UTF-8 or UTF-16.") from error


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return "utf-8-sig" if 0 not in start[:2] else "utf-16-le" if start[0] else "utf-16-be"


def _decode(raw: bytes) -> str:
    try:
        return raw.decode(_encoding(raw))
    except UnicodeDecodeError:
        if _encoding(raw) != "utf-8-sig":
            raise
        return raw.decode("cp1252")  # What Windows calls ANSI in western locales.
