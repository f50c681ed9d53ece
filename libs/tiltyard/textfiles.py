"""Reads a person's text file, however their editor or spreadsheet saved it."""

import codecs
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


def _decode(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    if 0 in raw[:2]:
        return raw.decode("utf-16-le" if raw[0] else "utf-16-be")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252")  # What Windows calls ANSI in western locales.
