"""How a vote changes the counts. It costs the same however many came before, and their order does not matter.

Past the cap, all of a voter's votes on a pair are scaled down together. Keeping only the first ones would depend on
their order. Weights are whole thousandths, so that sums are exact.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tiltyard.events import BattleSide, BattleVoted, RunEvent
from tiltyard.ratings import OwnSignals, TurnChanges, Turns, VoteKind
from tiltyard_arena.bradley_terry import Counts

UNIT = 1000
"""The weight of one whole vote."""

Outcome = Literal["win", "loss", "tie"]
_COLUMNS: dict[Outcome, str] = {"win": "wins", "loss": "losses", "tie": "ties"}

SIDES = ("first", "second")
"""What the columns of each of a pair's two runs begin with."""
TURN_COLUMNS = {f"{side}_{count}" for side in SIDES for count in TurnChanges.model_fields}
"""Reports may arrive in any order, so these sums may be negative for a moment."""
_MOST_TURNS = 2**40 - 1


class Pair(NamedTuple):
    """Two runs that have met, in the order of their submission ids."""

    kind: VoteKind
    first: str
    first_run: int
    second: str
    second_run: int

    @classmethod
    def of(cls, kind: VoteKind, a: RunEvent, b: RunEvent) -> "Pair":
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

    def add(self, outcome: Outcome, amount: int, prefix: str = "") -> None:
        vars(self)[prefix + _COLUMNS[outcome]] += amount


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
    first_played: int = 0
    first_regenerated: int = 0
    first_settled: int = 0
    first_ended: int = 0
    second_played: int = 0
    second_regenerated: int = 0
    second_settled: int = 0
    second_ended: int = 0
    reports: int = 0
    """How many `battle.turns_counted` have come. A gateway sends one for each undelivered reply."""
    qualified_wins: int = 0
    """The votes of a judge that had passed the control pairs."""
    qualified_losses: int = 0
    qualified_ties: int = 0

    @property
    def turns(self) -> tuple[Turns, Turns]:
        return self._turns_of("first"), self._turns_of("second")

    def _turns_of(self, side: str) -> Turns:
        """Each count is kept within the one that it is part of, which rounding or a late report could upset."""

        def at_most(whole: int, name: str) -> int:
            count: int = getattr(self, f"{side}_{name}")
            return max(min(count, whole), 0)

        drawn = at_most(_MOST_TURNS, "drawn")
        undelivered = at_most(drawn, "undelivered")
        went_on = at_most(drawn - undelivered, "went_on")
        regenerated = at_most(drawn - undelivered - went_on, "regenerated")
        settled = at_most(drawn - undelivered - regenerated, "settled")
        return Turns(
            drawn=drawn,
            undelivered=undelivered,
            went_on=went_on,
            regenerated=regenerated,
            settled=settled,
            ended=at_most(settled, "ended"),
        )

    @property
    def results(self) -> tuple[float, float]:
        """The first one's wins and losses, as they count in a rating and a verdict.

        Nobody regenerates a reply that never came. So where one side delivers less, the signals against the other are
        scaled down to what they would be if it delivered as little. Until a report has come, nothing is scaled.
        """
        wins, losses = self.weighed_wins / UNIT, self.weighed_losses / UNIT
        if not self.reports:
            return wins, losses
        first, second = map(_delivered_share, self.turns)
        if first < second and self.wins:
            wins *= 1 - (1 - first / second) * min(self.second_disliked / self.wins, 1)
        elif second < first and self.losses:
            losses *= 1 - (1 - second / first) * min(self.first_disliked / self.losses, 1)
        return wins, losses

    @property
    def own_signals(self) -> tuple[OwnSignals, OwnSignals]:
        """Nobody regenerates a reply that never came, so an undelivered one counts as disliked."""
        win, loss = self.weight_of("win"), self.weight_of("loss")
        first, second = self.turns
        first_disliked = self.first_disliked * loss + first.undelivered
        second_disliked = self.second_disliked * win + second.undelivered
        return (
            OwnSignals(turns=max(self.first_played, 0), liked=self.first_liked * win, disliked=first_disliked),
            OwnSignals(turns=max(self.second_played, 0), liked=self.second_liked * loss, disliked=second_disliked),
        )

    def add_signal(self, vote: BattleVoted, amount: int) -> None:
        self.signals += amount
        shown, _ = sides_of(vote.a, vote.b)
        vars(self)[f"{shown}_liked" if vote.signal == "up" else f"{shown}_disliked"] += amount

    def add_turns(self, turns: tuple[TurnChanges, TurnChanges], sides: tuple[str, str] = SIDES) -> None:
        for side, changes in zip(sides, turns, strict=True):
            for name, change in changes:
                vars(self)[f"{side}_{name}"] += change

    def weight_of(self, outcome: Outcome) -> float:
        """What a vote with this outcome weighs on average."""
        cast: int = getattr(self, _COLUMNS[outcome])
        weighed: int = getattr(self, f"weighed_{_COLUMNS[outcome]}")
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


def _a_is_first(a: RunEvent, b: RunEvent) -> bool:
    return a.submission_id < b.submission_id


def sides_of(a: RunEvent, b: RunEvent) -> tuple[str, str]:
    return SIDES if _a_is_first(a, b) else ("second", "first")


def sides_in_order(vote: BattleVoted) -> tuple[BattleSide, BattleSide]:
    return (vote.a, vote.b) if _a_is_first(vote.a, vote.b) else (vote.b, vote.a)


def pair_of(vote: BattleVoted) -> Pair:
    return Pair.of(vote.kind, vote.a, vote.b)


def count_vote(vote: BattleVoted, pair: PairCount, voter: VoterCount, amount: int = 1) -> None:
    """Add a vote to the counts, or take it out with an amount of -1. An anonymous vote comes with a fresh `voter`."""
    outcome = outcome_of(vote)
    pair.add(outcome, amount)
    if vote.qualified:
        pair.add(outcome, amount, "qualified_")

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


def _delivered_share(turns: Turns) -> float:
    return 1 - turns.undelivered / turns.drawn if turns.drawn else 1.0


def has_negative_count(count: OutcomeCount) -> bool:
    """No set of votes gives one, and no rating can be fitted to it."""
    return any(value < 0 and name not in TURN_COLUMNS for name, value in vars(count).items())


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
        own_wins, own_losses = count.results
        if own_wins or own_losses or count.ties:  # All of a pair's votes may have been voided, or weigh nothing.
            wins, losses, ties = counts.get((pair.first, pair.second), (0, 0, 0))
            counts[pair.first, pair.second] = wins + own_wins, losses + own_losses, ties + count.weighed_ties / UNIT
    return counts
