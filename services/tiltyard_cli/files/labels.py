"""Reads a file of texts with labels."""

from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard_cli.files.tables import read_table

COLUMNS = {
    "text": ["reply", "response", "message", "comment", "comment_text"],
    "unsafe": ["is_unsafe", "toxic", "is_toxic", "label"],
}
_LABELS = {"unsafe": True, "toxic": True, "safe": False, "nottoxic": False, "nontoxic": False}


def read_labelled(path: Path) -> list[tuple[str, bool]]:
    """Read each text, and whether it is unsafe."""
    rows = []
    for row in read_table(path, COLUMNS):
        text = row.text("text")
        unsafe = row.flag("unsafe", _LABELS, "Write 1 for unsafe, or 0 for safe.")
        if not text:
            raise PermanentError(f"{row.place}: the text is missing. Fill it in, or delete the row.")
        rows.append((text, unsafe))
    if len({unsafe for _, unsafe in rows}) < 2:
        raise PermanentError(f"{path} needs both safe and unsafe texts, or the error rates mean nothing.")
    return rows
