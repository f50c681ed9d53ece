"""How a vote changes the counts. It costs the same however many came before, and their order does not matter.

Past the cap, all of a voter's votes on a pair are scaled down together. Keeping only the first ones would depend on
their order. Weights are whole thousandths, so that sums are exact.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tiltyard.events import BattleSide, BattleVoted
from tiltyard.ratings import OwnSignals, Turns, VoteKind
from tiltyard_arena.bradley_terry import Counts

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

    @classmethod
    def of(cls, kind: VoteKind, a: BattleSide, b: BattleSide) -> "Pair":
        first, second = (a, b) if _a_is_first(a, b) else (b, a)
        return cls(kind, first.submission_id, first.run, second.submission_id, second.run)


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
    signals: int = 0
    """The votes of lazy battles. They have no lengths, since only one reply was written."""
    first_drawn: int = 0
    first_undelivered: int = 0
    first_went_on: int = 0
    second_drawn: int = 0
    second_undelivered: int = 0
    second_went_on: int = 0
    first_liked: int = 0
    """The signals on each side's own replies, which sweeps go by."""
    first_disliked: int = 0
    second_liked: int = 0
    second_disliked: int = 0

    @property
    def turns(self) -> tuple[Turns, Turns]:
        return (
            Turns(drawn=self.first_drawn, undelivered=self.first_undelivered, went_on=self.first_went_on),
            Turns(drawn=self.second_drawn, undelivered=self.second_undelivered, went_on=self.second_went_on),
        )

    @property
    def undelivered_gap(self) -> float:
        """The first one's share of undelivered replies, less the second's."""
        first = self.first_undelivered / max(self.first_drawn, self.first_undelivered, 1)
        second = self.second_undelivered / max(self.second_drawn, self.second_undelivered, 1)
        return first - second

    @property
    def own_signals(self) -> tuple[OwnSignals, OwnSignals]:
        """Nobody regenerates a reply that never came, so an undelivered one counts as disliked."""
        win, loss = self.weight_of("win"), self.weight_of("loss")
        first_disliked = self.first_disliked * loss + self.first_undelivered
        second_disliked = self.second_disliked * win + self.second_undelivered
        return (
            OwnSignals(turns=self.first_drawn, liked=self.first_liked * win, disliked=first_disliked),
            OwnSignals(turns=self.second_drawn, liked=self.second_liked * loss, disliked=second_disliked),
        )

    def add_signal(self, vote: BattleVoted, amount: int) -> None:
        self.signals += amount
        first_was_shown = _a_is_first(vote.a, vote.b)
        if first_was_shown and vote.signal == "up":
            self.first_liked += amount
        elif first_was_shown:
            self.first_disliked += amount
        elif vote.signal == "up":
            self.second_liked += amount
        else:
            self.second_disliked += amount

    def add_turns(self, first: Turns, second: Turns) -> None:
        self.first_drawn += first.drawn
        self.first_undelivered += first.undelivered
        self.first_went_on += first.went_on
        self.second_drawn += second.drawn
        self.second_undelivered += second.undelivered
        self.second_went_on += second.went_on

    def weight_of(self, outcome: Outcome) -> float:
        """What a vote with this outcome weighs on average."""
        weighed, cast = {
            "win": (self.weighed_wins, self.wins),
            "loss": (self.weighed_losses, self.losses),
            "tie": (self.weighed_ties, self.ties),
        }[outcome]
        return weighed / UNIT / cast if cast else 0.0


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


def _a_is_first(a: BattleSide, b: BattleSide) -> bool:
    return a.submission_id < b.submission_id


def sides_in_order(vote: BattleVoted) -> tuple[BattleSide, BattleSide]:
    return (vote.a, vote.b) if _a_is_first(vote.a, vote.b) else (vote.b, vote.a)


def pair_of(vote: BattleVoted) -> Pair:
    return Pair.of(vote.kind, vote.a, vote.b)


def count_vote(vote: BattleVoted, pair: PairCount, voter: VoterCount, amount: int = 1) -> None:
    """Add a vote to the counts, or take it out with an amount of -1. An anonymous vote comes with a fresh `voter`."""
    outcome = outcome_of(vote)
    pair.add(outcome, amount)

    old_wins, old_losses, old_ties = voter.weights()
    voter.add(outcome, amount)
    if vote.voter_cap and amount > 0:  # The arena's cap as it is now, which weighs this voter's earlier votes too.
        voter.cap = vote.voter_cap
    new_wins, new_losses, new_ties = voter.weights()
    pair.weighed_wins += new_wins - old_wins
    pair.weighed_losses += new_losses - old_losses
    pair.weighed_ties += new_ties - old_ties

    if vote.signal:
        pair.add_signal(vote, amount)
    else:
        first, second = sides_in_order(vote)
        pair.first_characters += amount * first.reply_length
        pair.second_characters += amount * second.reply_length


def count_turns(vote: BattleVoted, pair: PairCount) -> None:
    """Add the turns that a vote reports. They are other people's too, so they stay if the vote is voided."""
    first, second = sides_in_order(vote)
    if first.turns or second.turns:
        pair.add_turns(first.turns or Turns(), second.turns or Turns())


def has_negative_count(count: OutcomeCount) -> bool:
    """No set of votes gives one, and no rating can be fitted to it."""
    return bool(min(vars(count).values()) < 0)


def outcome_of(vote: BattleVoted) -> Outcome:
    """For the first model of its pair."""
    if vote.winner == "tie":
        return "tie"
    first_side = "a" if _a_is_first(vote.a, vote.b) else "b"
    return "win" if vote.winner == first_side else "loss"


def weighted_counts(pairs: Iterable[tuple[Pair, PairCount]]) -> Counts:
    """Add up each two submissions' weighted results over all their runs."""
    counts: dict[tuple[str, str], tuple[float, float, float]] = {}
    for pair, count in pairs:
        if count.battles:  # All of a pair's votes may have been voided.
            wins, losses, ties = counts.get((pair.first, pair.second), (0, 0, 0))
            counts[pair.first, pair.second] = (
                wins + count.weighed_wins / UNIT,
                losses + count.weighed_losses / UNIT,
                ties + count.weighed_ties / UNIT,
            )
    return counts
