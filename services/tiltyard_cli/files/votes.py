"""Reads a file of votes into pair counts."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tiltyard.errors import PermanentError
from tiltyard_arena.length_control import CellCount, LengthCell, bucket_of
from tiltyard_arena.pair_counts import Outcome
from tiltyard_cli.files.tables import Columns, Row, read_table

_SIDES = {"left": ["model_a"], "right": ["model_b"]}
_FLAGS = {"winner_model_a": "left", "winner_model_b": "right", "winner_tie": "tie"}
_LAYOUTS: list[Columns] = [
    _SIDES | {"winner": []},
    _SIDES | {flag: [] for flag in _FLAGS},  # The arena's, as it is published for competitions.
    {"winner": [], "loser": [], "tie": ["draw", "is_tie", "is_draw"]},
    {"winner": [], "loser": []},
]
_LENGTH_LAYOUTS: list[Columns] = [
    {"left_length": ["length_a"], "right_length": ["length_b"]},
    {"left_reply": ["response_a", "conversation_a"], "right_reply": ["response_b", "conversation_b"]},
]
_NAMES_A_SIDE = re.compile(r"left|right|tie|draw|(?:model|player|side)[ _]?[ab]", re.IGNORECASE)
_LENGTH = re.compile(r"(?P<whole>\d{1,3}(?:[,.'\s]\d{3}){1,2}|\d{1,9})(?:[.,]0{1,2})?", re.ASCII)
"""As a spreadsheet may write it: 1234, 1234.0, 1,234 or 1.234."""
_WINNER_WORDS: dict[str, Outcome] = {
    "left": "win",
    "modela": "win",
    "a": "win",
    "right": "loss",
    "modelb": "loss",
    "b": "loss",
    "tie": "tie",
    "draw": "tie",
    "tiebothbad": "tie",
    "bothbad": "tie",
    "bothgood": "tie",
}
"""Outcomes are from the left model's side."""


class Votes(NamedTuple):
    counts: dict[tuple[str, str], tuple[float, float, float]]
    """For each pair: the left one's wins, its losses, and the ties."""
    battles: Counter[str]
    against_itself: int
    """How many votes were left out because both sides are the same model."""
    cells: list[LengthCell]
    """The same votes by their replies' lengths, if those were read."""


def read_votes(path: Path, *, with_lengths: bool = False) -> Votes:
    """Count a file's votes. Names that differ only in letter case or spacing are one model."""
    tallies: dict[tuple[str, str], Counter[Outcome]] = defaultdict(Counter)
    by_length: dict[tuple[str, str, Outcome, int], CellCount] = defaultdict(CellCount)
    spellings: Counter[str] = Counter()
    against_itself = 0
    extras = _LENGTH_LAYOUTS if with_lengths else [{}]
    for row in read_table(path, *({**layout, **extra} for layout in _LAYOUTS for extra in extras)):
        left, right = _parse_models(row)
        if _normalize(left) == _normalize(right):
            against_itself += 1
            continue
        spellings.update((left, right))
        outcome = _parse_outcome(left, right, row)
        tallies[_normalize(left), _normalize(right)][outcome] += 1
        if with_lengths:
            first, second = _reply_length(row, "left"), _reply_length(row, "right")
            by_length[_normalize(left), _normalize(right), outcome, bucket_of(first, second)].add(first, second)
    if not tallies:
        raise PermanentError(f"{path} has no votes between two different models.")
    names = _display_names(spellings)
    counts: dict[tuple[str, str], tuple[float, float, float]] = {
        (names[left], names[right]): (tally["win"], tally["loss"], tally["tie"])
        for (left, right), tally in tallies.items()
    }
    cells = [
        LengthCell(names[left], names[right], outcome, tally) for (left, right, outcome, _), tally in by_length.items()
    ]
    battles = Counter(names[_normalize(spelling)] for spelling in spellings.elements())
    return Votes(counts, battles, against_itself, cells)


def _parse_models(row: Row) -> tuple[str, str]:
    columns = ("winner", "loser") if "loser" in row.cells else ("left", "right")
    left, right = (row.text(column) for column in columns)
    if not (left and right):
        raise PermanentError(f"{row.place}: a model's name is missing. Fill it in, or delete the row.")
    if "loser" in row.cells and any(_NAMES_A_SIDE.fullmatch(name) for name in (left, right)):
        raise PermanentError(f"{row.place}: the winner is a side, {left!r}. Name the sides' columns left and right.")
    if "\n" in left + right:  # Two stray quotes make a well-formed cell of the rows between them.
        raise PermanentError(f"{row.place}: a model's name spans lines. Remove the stray quotes around it.")
    return left, right


def _parse_outcome(left: str, right: str, row: Row) -> Outcome:
    if "loser" in row.cells:
        return "tie" if "tie" in row.cells and _parse_flag(row, "tie") else "win"
    if "winner" in row.cells:
        return _parse_winner(left, right, row.text("winner"), row.place)
    raised = [word for flag, word in _FLAGS.items() if _parse_flag(row, flag)]
    if len(raised) != 1:
        raise PermanentError(f"{row.place}: exactly one of {', '.join(_FLAGS)} should be 1.")
    return _WINNER_WORDS[raised[0]]


def _parse_flag(row: Row, column: str) -> bool:
    return row.flag(column, {"": False}, "Write 1 or 0.")


def _reply_length(row: Row, side: str) -> int:
    """Where the file has the replies themselves, as one text or as a list of texts or turns, they are measured."""
    if f"{side}_length" in row.cells:
        return _parse_length(row.text(f"{side}_length"), row.place)
    replies = row.cells[f"{side}_reply"]
    if isinstance(replies, str) and replies.startswith("["):
        with suppress(ValueError, RecursionError):  # A CSV file keeps a list as JSON.
            replies = json.loads(replies)
    turns = replies if isinstance(replies, list) else [replies]
    texts = [turn.get("content") if isinstance(turn, dict) else turn for turn in turns if not _is_question(turn)]
    if not all(isinstance(text, str | None) for text in texts):
        raise PermanentError(f"{row.place}: a reply is not plain text. Add the columns left_length and right_length.")
    return sum(len(text or "") for text in texts)


def _is_question(turn: object) -> bool:
    return isinstance(turn, dict) and turn.get("role") != "assistant"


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


def _parse_winner(left: str, right: str, winner: str, place: str) -> Outcome:
    by_word = _WINNER_WORDS.get(re.sub(r"[\W_]+", "", _normalize(winner)))
    outcomes: dict[str, Outcome] = {_normalize(left): "win", _normalize(right): "loss"}
    by_name = outcomes.get(_normalize(winner))
    if by_word and by_name and by_word != by_name:
        raise PermanentError(
            f"{place}: the winner {winner!r} names both a side and the other model. Write left or right."
        )
    outcome = by_word or by_name
    if outcome is None:
        raise PermanentError(f"{place}: the winner is {winner!r}. Write left, right, tie or the winning model's name.")
    return outcome
