"""A submission as the verdict and the matchmaker see it, by one kind of votes."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from tiltyard.ratings import Rating, VoteKind
from tiltyard.states import Status, SubmissionState
from tiltyard_arena.conduct import Conduct


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    group: str
    rating: float | None = None
    low: float = -math.inf
    battles: int = 0
    largest_field: int = 2
    status: Status = Status.DEPLOYED
    champion: bool = False
    pinned: bool = False
    proposed_at: datetime | None = None
    held: bool = False
    """It is kept from battles and from the title until its score has cleared the floor."""
    shadow: bool = False
    selecting: bool = False
    """Its sweep has other survivors. All of them must get as many battles, and votes decide nothing yet."""
    failing_since: datetime | None = None
    is_suspect: bool = False
    """It has delivered less than a rival, or seemed to end more conversations. Its rating does not show that."""

    def is_rated_below(self, other: "Contender") -> bool:
        return self.rating is not None and other.rating is not None and self.rating < other.rating


def is_held(record: SubmissionState, held_under: float | None) -> bool:
    return held_under is not None and (record.family_friendly_score or 0) < held_under


def sweep_of(record: SubmissionState) -> str | None:
    """The sweep that it takes part in. A redeploy, a pin or the title takes it out for good."""
    takes_part = record.status is Status.DEPLOYED and record.run == 1 and not record.left_sweep
    return record.submission.sweep.name if record.submission.sweep and takes_part else None


def still_selecting(records: Collection[SubmissionState]) -> set[str]:
    """The ids of the variants whose sweeps have not picked one yet."""
    survivors = Counter(map(sweep_of, records))
    return {record.submission_id for record in records if (sweep := sweep_of(record)) and survivors[sweep] > 1}


def is_suspect(record: SubmissionState) -> bool:
    return any(conduct.is_suspect for conduct in _conduct_of_run(record))


def is_barred(record: SubmissionState, error_rate: float) -> bool:
    """Whether its conduct is shown to be worse than a rival's. Then only an admin gives it a vacant title."""
    return any(conduct.is_shown_worse(error_rate) for conduct in _conduct_of_run(record))


def _conduct_of_run(record: SubmissionState) -> list[Conduct]:
    """Rivals that have left count too, since the line matters most when the champion has."""
    return [Conduct.of(pair) for pair in record.head_to_heads("people").values() if pair.run == record.run]


def contender_of(record: SubmissionState, kind: VoteKind, held_under: float | None, *, selecting: bool) -> Contender:
    """A rating spans all runs, while the count of battles starts afresh with each."""
    rated = _trusted_rating(record, kind)
    return Contender(
        name=record.submission_id,
        group=rated.group if rated else record.submission_id,
        rating=rated.rating if rated else None,
        low=rated.low if rated else -math.inf,
        battles=rated.run_battles if rated and rated.run == record.run else 0,
        largest_field=record.largest_field,
        status=record.status,
        champion=record.champion,
        pinned=record.pinned,
        proposed_at=(record.proposed_at or record.status_since) if record.proposed else None,
        held=is_held(record, held_under),
        shadow=record.shadow,
        selecting=selecting,
        failing_since=record.failing_since,
        is_suspect=is_suspect(record),
    )


def _trusted_rating(record: SubmissionState, kind: VoteKind) -> Rating | None:
    """A rating that rests on a judge that had not qualified orders nobody."""
    rated = record.ratings.get(kind)
    return None if rated and kind == "judge" and rated.qualified_battles < rated.battles else rated
