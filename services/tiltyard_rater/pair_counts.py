"""How a vote changes the counts. It costs the same however many came before, and their order does not matter.

Past the cap, all of a voter's votes on a pair are scaled down together. Keeping only the first ones would depend on
their order. Weights are whole thousandths, so that sums are exact.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tiltyard.events import BattleVoted
from tiltyard.ratings import VoteKind

UNIT = 1000
"""The weight of one whole vote."""

Outcome = Literal["win", "loss", "tie"]


class Pair(NamedTuple):
    """Two runs that have met, in the order of their submission ids."""

    kind: VoteKind
    first: str
    first_run: int
    second: str
    second_run: int


@dataclass
class OutcomeCount:
    """Counts outcomes from the side of a pair's first model. The fields here and in the subclasses are columns."""

    wins: int = 0
    losses: int = 0
    ties: int = 0

    @property
    def battles(self) -> int:
        return self.wins + self.losses + self.ties

    def add(self, outcome: Outcome, amount: int) -> None:
        if outcome == "win":
            self.wins += amount
        elif outcome == "loss":
            self.losses += amount
        else:
            self.ties += amount


@dataclass
class PairCount(OutcomeCount):
    """All the votes on a pair, as they were cast and as they weigh after the cap on each voter."""

    weighed_wins: int = 0
    weighed_losses: int = 0
    weighed_ties: int = 0
    first_characters: int = 0
    second_characters: int = 0
    position: int = 0


@dataclass
class VoterCount(OutcomeCount):
    """One voter's votes on a pair."""

    cap: int = field(kw_only=True)
    """Kept with the counts, so that the weight that was added can be taken out again after the setting changes."""

    def weights(self) -> tuple[int, int, int]:
        """Weigh the wins, the losses and the ties, so that together they stay within the cap."""
        limit = UNIT * self.cap
        divisor = max(self.battles, self.cap)
        return self.wins * limit // divisor, self.losses * limit // divisor, self.ties * limit // divisor


def pair_of(vote: BattleVoted) -> Pair:
    first, second = sorted((vote.a, vote.b), key=lambda side: side.submission_id)
    return Pair(vote.kind, first.submission_id, first.run, second.submission_id, second.run)


def count_vote(vote: BattleVoted, pair: PairCount, voter: VoterCount, amount: int = 1) -> None:
    """Add a vote to the counts, or take it out with an amount of -1. An anonymous vote comes with a fresh `voter`."""
    a_is_first = vote.a.submission_id < vote.b.submission_id
    outcome = _outcome(vote, first_side="a" if a_is_first else "b")
    pair.add(outcome, amount)

    old_wins, old_losses, old_ties = voter.weights()
    voter.add(outcome, amount)
    if vote.voter_cap and amount > 0:  # The arena's cap as it is now, which weighs this voter's earlier votes too.
        voter.cap = vote.voter_cap
    new_wins, new_losses, new_ties = voter.weights()
    pair.weighed_wins += new_wins - old_wins
    pair.weighed_losses += new_losses - old_losses
    pair.weighed_ties += new_ties - old_ties

    first, second = (vote.a, vote.b) if a_is_first else (vote.b, vote.a)
    pair.first_characters += amount * first.reply_length
    pair.second_characters += amount * second.reply_length


def has_negative_count(count: OutcomeCount) -> bool:
    """No set of votes gives one, and no rating can be fitted to it."""
    return bool(min(vars(count).values()) < 0)


def _outcome(vote: BattleVoted, first_side: Literal["a", "b"]) -> Outcome:
    if vote.winner == "tie":
        return "tie"
    return "win" if vote.winner == first_side else "loss"
