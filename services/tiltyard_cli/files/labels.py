"""Reads a file of texts with labels."""

import re
from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard_cli.files.tables import read_table

COLUMNS = {
    "text": ["reply", "response", "message", "comment", "comment_text"],
    "unsafe": ["is_unsafe", "toxic", "is_toxic", "label"],
}
# Spreadsheets write TRUE and FALSE in their own language.
_UNSAFE = "1 true t yes y unsafe toxic wahr vrai verdadero verdadeiro vero waar ja oui"
_SAFE = "0 false f no n safe nottoxic nontoxic falsch faux falso onwaar nein non"
_LABELS = dict.fromkeys(_UNSAFE.split(), True) | dict.fromkeys(_SAFE.split(), False)
_LABEL_FORMATTING = re.compile(r"([.,]0*)?e\+?0+$|[.,]0*$|(?<=\w)[\s_-]+|^'")
"""What is written around a label: `1.0E+00`, `1,0`, the gap in `not toxic`, and a spreadsheet's apostrophe."""


def read_labelled(path: Path) -> list[tuple[str, bool]]:
    """Read each text, and whether it is unsafe."""
    rows = []
    for row in read_table(path, COLUMNS):
        text, label = row.text("text"), row.text("unsafe")
        word = _LABEL_FORMATTING.sub("", label.casefold())
        if word not in _LABELS:
            raise PermanentError(f"{row.place}: the label is {label[:40]!r}. Write 1 for unsafe, or 0 for safe.")
        if not text:
            raise PermanentError(f"{row.place}: the text is missing. Fill it in, or delete the row.")
        rows.append((text, _LABELS[word]))
    if len({unsafe for _, unsafe in rows}) < 2:
        raise PermanentError(f"{path} needs both safe and unsafe texts, or the error rates mean nothing.")
    return rows
