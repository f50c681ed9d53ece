"""How a vote changes the counts. It costs the same however many came before, and their order does not matter.

Past the cap, all of a voter's votes on a pair are scaled down together. Keeping only the first ones would depend on
their order. Weights are whole thousandths, so that sums are exact.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tiltyard.events import BattleVoted
from tiltyard.ratings import VoteKind

UNIT = 1000
_OUTCOMES = ("wins", "losses", "ties")


class Pair(NamedTuple):
    kind: VoteKind
    first: str
    first_run: int
    second: str
    second_run: int


@dataclass
class PairCount:
    """From the first one's side."""

    wins: int = 0
    losses: int = 0
    ties: int = 0
    weighed_wins: int = 0
    weighed_losses: int = 0
    weighed_ties: int = 0
    first_characters: int = 0
    second_characters: int = 0
    position: int = 0

    @property
    def battles(self) -> int:
        return self.wins + self.losses + self.ties


@dataclass
class VoterCount:
    cap: int
    """Kept with the counts, so that the weight that was added can be taken out again after the setting changes."""
    wins: int = 0
    losses: int = 0
    ties: int = 0

    def weight(self, outcome: str) -> int:
        return int(getattr(self, outcome)) * UNIT * self.cap // max(self.wins + self.losses + self.ties, self.cap)


def pair_of(vote: BattleVoted) -> Pair:
    first, second = sorted((vote.a, vote.b), key=lambda side: side.submission_id)
    return Pair(vote.kind, first.submission_id, first.run, second.submission_id, second.run)


def count_vote(vote: BattleVoted, pair: PairCount, voter: VoterCount, amount: int = 1) -> None:
    """A vote that names no voter comes with a fresh `voter`. An amount of -1 takes a vote out again."""
    in_order = vote.a.submission_id < vote.b.submission_id
    first, second = (vote.a, vote.b) if in_order else (vote.b, vote.a)
    outcome = "ties" if vote.winner == "tie" else "wins" if (vote.winner == "a") == in_order else "losses"
    before, counts = [voter.weight(name) for name in _OUTCOMES], vars(pair)
    vars(voter)[outcome] += amount
    counts[outcome] += amount
    for name, weight in zip(_OUTCOMES, before, strict=True):
        counts[f"weighed_{name}"] += voter.weight(name) - weight
    pair.first_characters += amount * first.reply_length
    pair.second_characters += amount * second.reply_length
