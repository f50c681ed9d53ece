"""Reads a file of preference pairs."""

from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard_cli.files.tables import read_records
from tiltyard_conversations.pairs import Pair, pair_of

COLUMNS = {"prompt": ["question", "instruction"], "chosen": [], "rejected": []}


def read_pairs(path: Path) -> list[Pair]:
    pairs = [pair_of(record, place) for place, record in read_records(path, COLUMNS)]
    if not pairs:
        raise PermanentError(f"{path} holds no pairs. `tiltyard export preferences` writes them.")
    return pairs
