"""Reads a file of votes into pair counts."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path

from tiltyard.errors import PermanentError
from tiltyard_arena.length_control import CellCount, LengthCell, bucket_of
from tiltyard_arena.pair_counts import Outcome
from tiltyard_cli.files.spreadsheets import read_columns

COLUMNS = {"left": ["model_a"], "right": ["model_b"], "winner": []}
LENGTH_COLUMNS = {"left_length": ["length_a"], "right_length": ["length_b"]}
_LENGTH = re.compile(r"(?P<whole>\d{1,3}(?:[,.'\s]\d{3}){1,2}|\d{1,9})(?:[.,]0{1,2})?", re.ASCII)
"""As a spreadsheet may write it: 1234, 1234.0, 1,234 or 1.234."""


class WinnerCell(Enum):
    LEFT = auto()
    RIGHT = auto()
    TIE = auto()


_WINNER_WORDS = (
    dict.fromkeys(["left", "modela", "a"], WinnerCell.LEFT)
    | dict.fromkeys(["right", "modelb", "b"], WinnerCell.RIGHT)
    | dict.fromkeys(["tie", "draw", "tiebothbad", "bothbad"], WinnerCell.TIE)
)
_OUTCOMES: dict[WinnerCell, Outcome] = {WinnerCell.LEFT: "win", WinnerCell.RIGHT: "loss", WinnerCell.TIE: "tie"}


@dataclass(frozen=True)
class Votes:
    counts: dict[tuple[str, str], tuple[float, float, float]]
    """For each pair: the left one's wins, its losses, and the ties."""
    against_itself: int
    """How many votes were left out because both sides are the same model."""
    cells: list[LengthCell]
    """The same votes by their replies' lengths, if those were read."""

    def battles_by_model(self) -> Counter[str]:
        battles: Counter[str] = Counter()
        for pair, results in self.counts.items():
            for name in pair:
                battles[name] += int(sum(results))
        return battles


def read_votes(path: Path, *, with_lengths: bool = False) -> Votes:
    """Count a file's votes. Names that differ only in letter case or spacing are one model."""
    tallies: dict[tuple[str, str], Counter[WinnerCell]] = defaultdict(Counter)
    by_length: dict[tuple[str, str, WinnerCell, int], CellCount] = defaultdict(CellCount)
    spellings: Counter[str] = Counter()
    against_itself = 0
    columns = COLUMNS | LENGTH_COLUMNS if with_lengths else COLUMNS
    for line, (left, right, winner, *lengths) in read_columns(path, columns):
        if not (left and right):
            raise PermanentError(f"{path}, line {line}: a model's name is missing. Fill it in, or delete the row.")
        if "\n" in left + right:  # Two stray quotes make a well-formed cell of the rows between them.
            raise PermanentError(f"{path}, line {line}: a model's name spans lines. Remove the stray quotes around it.")
        if _normalize(left) == _normalize(right):
            against_itself += 1
            continue
        spellings.update((left, right))
        side = _parse_winner(left, right, winner, f"{path}, line {line}")
        tallies[_normalize(left), _normalize(right)][side] += 1
        if lengths:
            first, second = (_parse_length(length, f"{path}, line {line}") for length in lengths)
            by_length[_normalize(left), _normalize(right), side, bucket_of(first, second)].add(first, second)
    if not tallies:
        raise PermanentError(f"{path} has no votes between two different models.")
    names = _display_names(spellings)
    counts: dict[tuple[str, str], tuple[float, float, float]] = {
        (names[left], names[right]): (tally[WinnerCell.LEFT], tally[WinnerCell.RIGHT], tally[WinnerCell.TIE])
        for (left, right), tally in tallies.items()
    }
    cells = [
        LengthCell(names[left], names[right], _OUTCOMES[side], tally)
        for (left, right, side, _), tally in by_length.items()
    ]
    return Votes(counts, against_itself, cells)


def _parse_length(text: str, place: str) -> int:
    number = _LENGTH.fullmatch(unicodedata.normalize("NFKC", text))
    if number is None:
        raise PermanentError(f"{place}: a length is {text[:40]!r}. Write the reply's number of characters.")
    return int(re.sub(r"\D", "", number["whole"]))


def _display_names(spellings: Counter[str]) -> dict[str, str]:
    """Map each model's normalized name to its most frequent spelling."""
    rarest_first = sorted(spellings, key=lambda spelling: (spellings[spelling], spelling))
    return {_normalize(spelling): " ".join(spelling.split()) for spelling in rarest_first}


@cache
def _normalize(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _parse_winner(left: str, right: str, winner: str, place: str) -> WinnerCell:
    by_word = _WINNER_WORDS.get(re.sub(r"[\W_]+", "", _normalize(winner)))
    by_name = {_normalize(left): WinnerCell.LEFT, _normalize(right): WinnerCell.RIGHT}.get(_normalize(winner))
    if by_word and by_name and by_word is not by_name:
        raise PermanentError(
            f"{place}: the winner {winner!r} names both a side and the other model. Write left or right."
        )
    side = by_word or by_name
    if side is None:
        raise PermanentError(f"{place}: the winner is {winner!r}. Write left, right, tie or the winning model's name.")
    return side
