"""How far each sweep is, from its variants' records alone. The manager decides by it, and the gateway shows it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from statistics import fmean

from tiltyard.ratings import OwnSignals, Rating, VoteKind
from tiltyard.records import Record, Stage, Status
from tiltyard.sweeps import Basis
from tiltyard_arena import halving
from tiltyard_arena.standings import is_held, sweep_of
from tiltyard_settings import Settings


def group_by_sweep(records: Iterable[Record]) -> dict[str, list[Record]]:
    sweeps = defaultdict(list)
    for record in records:
        if record.submission.sweep:
            sweeps[record.submission.sweep.name].append(record)
    return sweeps


def _rating(record: Record, kind: VoteKind) -> Rating | None:
    rating = record.ratings.get(kind)
    return rating if rating and rating.run == record.run else None


def own_signals(record: Record) -> OwnSignals:
    rating = _rating(record, "people")
    return (rating and rating.own_signals) or OwnSignals()


def _two_reply_votes(record: Record) -> int:
    rating = _rating(record, "people")
    return rating.battles - rating.signals if rating else 0


def turns_of(record: Record) -> int:
    """How often people have been shown its reply in a battle of either kind."""
    return own_signals(record).turns + _two_reply_votes(record)


@dataclass(frozen=True)
class SweepState:
    variants: list[Record]
    settings: Settings
    """Their arena's."""
    now: datetime

    @cached_property
    def rounds(self) -> list[halving.Round]:
        entry = self.variants[0].submission.sweep
        assert entry
        return halving.plan_rounds(entry.size, entry.turns)

    @cached_property
    def survivors(self) -> list[Record]:
        """In the order of their ids. One that the safety floor holds out of battles cannot be picked."""
        taking_part = [record for record in self.variants if sweep_of(record)]
        cleared = [record for record in taking_part if not is_held(record, self.settings.held_under)]
        return sorted(cleared, key=lambda record: record.submission_id)

    @cached_property
    def starting(self) -> list[Record]:
        """Those that are not deployed yet, or are held until their safety score comes."""

        def awaits_score(record: Record) -> bool:
            return is_held(record, self.settings.held_under) and not record.stage_ended(Stage.FAMILY_FRIENDLY)

        in_first_run = [record for record in self.variants if record.run == 1]
        return [one for one in in_first_run if one.status is Status.PENDING or (sweep_of(one) and awaits_score(one))]

    @property
    def round(self) -> halving.Round | None:
        return halving.current_round(self.rounds, len(self.survivors) + len(self.starting))

    @cached_property
    def basis(self) -> Basis:
        entry = self.variants[0].submission.sweep
        assert entry
        lazy_turns = sum(own_signals(record).turns for record in self.variants)
        votes = sum(map(_two_reply_votes, self.variants))
        if entry.by_judge or self.settings.retire_on == "judge" or all(record.shadow for record in self.variants):
            return "judge"
        if lazy_turns or votes:
            return "signals" if lazy_turns >= votes else "votes"
        return "judge" if self._has_waited_for_people() else "signals"

    def _has_waited_for_people(self) -> bool:
        first_deployed = min((record.status_since for record in self.survivors), default=self.now)
        return (self.now - first_deployed).total_seconds() >= self.settings.sweep_patience

    @property
    def mean_turns(self) -> float:
        return fmean(map(turns_of, self.survivors)) if self.survivors else 0.0

    @cached_property
    def best_first(self) -> list[Record]:
        if self.basis == "signals":
            merits = halving.approval_rates({record.submission_id: own_signals(record) for record in self.survivors})
        else:
            ratings = {record.submission_id: self._deciding_rating(record) for record in self.survivors}
            merits = {name: rating.rating if rating else -math.inf for name, rating in ratings.items()}
        # A variant that fails its chats gets no turns, and must not survive on that.
        return sorted(self.survivors, key=lambda record: (bool(record.failing_since), -merits[record.submission_id]))

    def _deciding_rating(self, record: Record) -> Rating | None:
        return _rating(record, "judge" if self.basis == "judge" else "people")

    def describe_standing(self, record: Record) -> str | None:
        if self.basis != "signals":
            rating = self._deciding_rating(record)
            return f"rated {rating.rating:.0f} in {rating.battles:,} battles" if rating else None
        own = own_signals(record)
        if not own.turns:
            return None
        liked = f" and {own.liked / own.turns:.1%} liked" if own.liked else ""
        return f"{own.disliked / own.turns:.1%} disliked{liked} in {own.turns:,} turns"
