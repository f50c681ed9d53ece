"""From pair counts to each submission's rating, and which ratings are worth announcing."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tiltyard.ratings import HeadToHead, OwnSignals, Rating, VoteKind
from tiltyard_arena.bradley_terry import Estimate, fit
from tiltyard_arena.pair_counts import UNIT, Pair, PairCount, weighted_counts
from tiltyard_rater.pacing import Scope

URGENT_GROWTH = 0.02
"""A rating is announced at once when its run's battles have grown by this share."""
VISIBLE_DRIFT = 0.5
"""The least move, in Elo, that is announced for a model without new battles."""
NOTABLE_MOVE = 3.0
"""A rating that has moved by this many Elo has only a short wait, since it may now rank otherwise."""


class _Side(NamedTuple):
    """One model's part of a pair's counts."""

    name: str
    run: int
    wins: int
    weighted_wins: float
    characters: int
    undelivered_gap: float


@dataclass
class _Totals:
    """One model's counts over all its pairs."""

    wins: int = 0
    ties: int = 0
    signals: int = 0
    characters: int = 0
    battles_by_run: Counter[int] = field(default_factory=Counter)
    rivals: dict[str, HeadToHead] = field(default_factory=dict)
    own_signals_by_run: dict[int, OwnSignals] = field(default_factory=dict)

    def add(self, count: PairCount, own: _Side, rival: _Side, announced_at: int) -> None:
        battles = count.battles
        self.wins += own.wins
        self.ties += count.ties
        self.signals += count.signals
        self.characters += own.characters
        self.battles_by_run[own.run] += battles
        self.rivals.pop(rival.name, None)
        if count.position > announced_at:
            self.rivals[rival.name] = HeadToHead(
                run=own.run,
                rival_run=rival.run,
                battles=battles,
                wins=own.weighted_wins,
                losses=rival.weighted_wins,
                undelivered_gap=own.undelivered_gap,
            )

    def add_own_signals(self, run: int, signals: OwnSignals) -> None:
        self.own_signals_by_run[run] = self.own_signals_by_run.get(run, OwnSignals()).plus(signals)

    def rating(self, estimate: Estimate, position: int) -> Rating:
        battles = self.battles_by_run.total()
        latest_run = max(self.battles_by_run)
        return Rating(
            **estimate._asdict(),
            battles=battles,
            wins=self.wins,
            ties=self.ties,
            mean_reply_length=self.characters / max(battles - self.signals, 1),
            run=latest_run,
            run_battles=self.battles_by_run[latest_run],
            position=position,
            rivals=self.rivals,
            signals=self.signals,
            own_signals=self.own_signals_by_run.get(latest_run),
        )


def compute_ratings(pairs: Mapping[Pair, PairCount], announced_at: Mapping[str, int]) -> dict[str, Rating]:
    """Rate one kind of votes. A rating's `rivals` are those with votes after the position in `announced_at`."""
    ordered = sorted(pairs.items())  # So a pair's later runs replace its earlier ones in `rivals`.
    totals: dict[str, _Totals] = defaultdict(_Totals)
    for pair, count in ordered:
        gap = count.undelivered_gap
        first = _Side(pair.first, pair.first_run, count.wins, count.weighed_wins / UNIT, count.first_characters, gap)
        second = _Side(
            pair.second, pair.second_run, count.losses, count.weighed_losses / UNIT, count.second_characters, -gap
        )
        totals[first.name].add(count, first, second, announced_at.get(first.name, 0))
        totals[second.name].add(count, second, first, announced_at.get(second.name, 0))
        if count.signals:
            for side, signals in zip((first, second), count.own_signals, strict=True):
                totals[side.name].add_own_signals(side.run, signals)
    position = max((count.position for count in pairs.values()), default=0)
    estimates = fit(weighted_counts(ordered), {name: own.battles_by_run.total() for name, own in totals.items()})
    return {name: totals[name].rating(estimate, position) for name, estimate in estimates.items()}


def announced_row(kind: VoteKind, submission_id: str, rating: Rating) -> dict[str, str]:
    """Make the row of `announced_ratings` that later ratings are compared with."""
    return {"kind": kind, "submission_id": submission_id, "rating": rating.model_dump_json(exclude={"rivals"})}


def has_changed(new: Rating, old: Rating | None) -> bool:
    """Every vote moves every rating a little. Without battles of its own, a model must have moved visibly."""
    if old is None or new.rivals or (new.battles, new.group) != (old.battles, old.group):
        return True
    return max(abs(new.low - old.low), abs(new.high - old.high)) >= VISIBLE_DRIFT


def is_urgent(new: Rating, old: Rating | None) -> bool:
    """Ratings are kept for ever, so a long-serving model's is announced less often than a newcomer's."""
    if old is None or (new.run, new.group) != (old.run, old.group) or new.battles < old.battles:
        return True
    return new.run_battles >= old.run_battles * (1 + URGENT_GROWTH)


def is_due(new: Rating, old: Rating | None, scope: Scope) -> bool:
    """Whether an announcement of this scope takes a rating that has changed."""
    if old is None or scope is Scope.EVERYTHING or is_urgent(new, old):
        return True
    return scope is Scope.MOVED and abs(new.rating - old.rating) >= NOTABLE_MOVE
