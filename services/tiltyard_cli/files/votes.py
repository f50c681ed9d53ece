"""Reads a file of votes into pair counts."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard_cli.files.spreadsheets import read_columns

COLUMNS = {"left": ["model_a"], "right": ["model_b"], "winner": []}
LEFT, RIGHT, TIE = range(3)
_WORDS = (
    dict.fromkeys(["left", "modela", "a"], LEFT)
    | dict.fromkeys(["right", "modelb", "b"], RIGHT)
    | dict.fromkeys(["tie", "draw", "tiebothbad", "bothbad"], TIE)
)


@dataclass(frozen=True)
class Votes:
    counts: dict[tuple[str, str], tuple[float, float, float]]
    against_itself: int


def read_votes(path: Path) -> Votes:
    """Names that differ only in letter case or spacing are one model, under its most frequent spelling."""
    tallies: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0, 0])
    spellings: Counter[str] = Counter()
    against_itself = 0
    for line, (left, right, winner) in read_columns(path, COLUMNS):
        if not (left and right):
            raise PermanentError(f"{path}, line {line}: a model's name is missing. Fill it in, or delete the row.")
        if _key(left) == _key(right):
            against_itself += 1
            continue
        spellings.update((left, right))
        tallies[_key(left), _key(right)][_outcome(left, right, winner, f"{path}, line {line}")] += 1
    if not tallies:
        raise PermanentError(f"{path} has no votes between two different models.")
    names = {_key(name): " ".join(name.split()) for name, _ in sorted(spellings.items(), key=lambda item: item[::-1])}
    return Votes({(names[a], names[b]): (t[LEFT], t[RIGHT], t[TIE]) for (a, b), t in tallies.items()}, against_itself)


@cache
def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _outcome(left: str, right: str, winner: str, place: str) -> int:
    by_word = _WORDS.get(re.sub(r"[\W_]+", "", _key(winner)))
    by_name = {_key(left): LEFT, _key(right): RIGHT}.get(_key(winner))
    readings = {by_word, by_name} - {None}
    if len(readings) > 1:
        raise PermanentError(
            f"{place}: the winner {winner!r} names both a side and the other model. Write left or right."
        )
    if (outcome := next(iter(readings), None)) is None:
        raise PermanentError(f"{place}: the winner is {winner!r}. Write left, right, tie or the winning model's name.")
    return outcome
