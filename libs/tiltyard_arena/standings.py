"""The deployed models, with what one kind of votes says about their current runs."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tiltyard.ratings import VoteKind
from tiltyard.records import Record, Stage, Status
from tiltyard.safety import LiveScore, SafetyDetails
from tiltyard_arena.evidence import log_e_value

MAX_UNDELIVERED_GAP = 0.02


def format_votes(weight: float) -> str:
    return f"{weight:,.1f}".removesuffix(".0")


class Results(NamedTuple):
    battles: int = 0
    wins: float = 0.0
    losses: float = 0.0
    undelivered_gap: float = 0.0
    """Its share of undelivered replies in lazy battles, less the rival's."""

    def reversed(self) -> "Results":
        return Results(self.battles, self.losses, self.wins, -self.undelivered_gap)

    def describe(self) -> str:
        return f"{format_votes(self.wins)} wins to {format_votes(self.losses)}"

    @property
    def are_flattering(self) -> bool:
        """Nobody regenerates a reply that never came, so a model that fails more often looks better than it is."""
        return self.undelivered_gap >= MAX_UNDELIVERED_GAP


@dataclass(frozen=True, eq=False)
class Contender:
    """A deployed model, as the policy and the matchmaker see it."""

    name: str
    group: str
    rating: float | None = None
    low: float = -math.inf
    battles: int = 0
    against: Mapping[str, Results] = field(default_factory=dict)
    pinned: bool = False
    champion: bool = False
    safe_of_judged: tuple[int, int] | None = None
    safety: SafetyDetails | None = None
    live_safety: LiveScore | None = None
    held: bool = False
    """It is kept from battles and from the title until its score has cleared the floor."""
    shadow: bool = False
    """It is judged, but it is no contender: votes neither crown nor retire it, and it retires nobody."""
    spared: bool = False
    """Votes do not retire it, because an admin decides: it holds the title of a manual arena, or is proposed for it."""
    failing_since: datetime | None = None
    """While it fails its chats, it can neither take the title nor retire a rival."""
    selecting: bool = False
    """Its sweep has other survivors, and all of them must get as many battles."""


class Standings:
    """The contenders, and the evidence between each two of them."""

    def __init__(self, contenders: Iterable[Contender], error_rate: float) -> None:
        """`contenders` come in the order of their deployment."""
        self.deployed = list(contenders)
        self.contenders = [contender for contender in self.deployed if not (contender.held or contender.shadow)]
        self.error_rate = error_rate
        self.champion = next((contender for contender in self.contenders if contender.champion), None)
        self.threshold = max(len(self.contenders) - 1, 1) / error_rate
        """Any of a model's rivals could beat it by luck, so the error rate is shared among them."""

    def results(self, one: Contender, other: Contender) -> Results:
        """Each side's counts are announced on their own, so take the newer."""
        ours = one.against.get(other.name, Results())
        theirs = other.against.get(one.name, Results())
        return ours if ours.battles >= theirs.battles else theirs.reversed()

    def beats(self, one: Contender, other: Contender) -> bool:
        return self.is_enough(self.results(one, other))

    def is_enough(self, results: Results, margin: float = 0.0) -> bool:
        """Whether these results show that the rival is not `margin` Elo better."""
        wins, losses = results.wins, results.losses
        return wins > losses and log_e_value(wins, losses, margin) >= math.log(self.threshold)

    def may_displace(self, one: Contender, other: Contender) -> bool:
        """Whether its votes may take the title from the other, or retire it."""
        return not one.failing_since and self.are_believed(self.results(one, other), of_champion=one.champion)

    def are_believed(self, results: Results, *, of_champion: bool) -> bool:
        """A champion's flattering results count if they would with twice the losses that its failures hide.

        A challenger that is far worse would otherwise keep its share of the chats for as long as the champion is slow.
        """
        if not results.are_flattering:
            return True
        delivered = 1 - 2 * results.undelivered_gap
        return of_champion and delivered > 0 and self.is_enough(results._replace(losses=results.losses / delivered))

    def best_first(self) -> list[Contender]:
        """The champion, then by the lower end of the interval, which luck seldom lifts; then the earliest."""
        return sorted(self.contenders, key=lambda contender: (not contender.champion, -contender.low))


def is_held(record: Record, held_under: float | None) -> bool:
    return held_under is not None and (record.family_friendly_score or 0) < held_under


def sweep_of(record: Record) -> str | None:
    """The sweep that it takes part in. A redeploy, a pin or the title takes it out for good."""
    takes_part = record.status is Status.DEPLOYED and record.run == 1 and not record.left_sweep
    return record.submission.sweep.name if record.submission.sweep and takes_part else None


def still_selecting(records: Collection[Record]) -> set[str]:
    """The ids of the variants whose sweeps have not picked one yet."""
    survivors = Counter(map(sweep_of, records))
    return {record.submission_id for record in records if (sweep := sweep_of(record)) and survivors[sweep] > 1}


def is_spared(record: Record, manual: bool) -> bool:
    return record.proposed or (manual and record.champion)


def standings_of(
    records: Iterable[Record],
    kind: VoteKind,
    error_rate: float,
    held_under: float | None = None,
    *,
    manual: bool = False,
) -> Standings:
    """The records must be of one arena."""
    deployed = [record for record in records if record.status is Status.DEPLOYED]
    deployed.sort(key=lambda record: record.status_since)
    runs = {record.submission_id: record.run for record in deployed}
    selecting = still_selecting(deployed)
    return Standings((_contender(record, kind, runs, selecting, held_under, manual) for record in deployed), error_rate)


def _contender(
    record: Record,
    kind: VoteKind,
    runs: Mapping[str, int],
    selecting: Collection[str],
    held_under: float | None,
    manual: bool,
) -> Contender:
    """A rating spans all runs. Evidence and the count of battles start afresh with each."""
    rated = record.ratings.get(kind)
    live = record.family_friendly_live
    scoring = record.stages.get(Stage.FAMILY_FRIENDLY)
    judged = record.family_friendly_samples if scoring and scoring.state == "done" else None
    return Contender(
        name=record.submission_id,
        group=rated.group if rated else record.submission_id,
        rating=rated.rating if rated else None,
        low=rated.low if rated else -math.inf,
        battles=rated.run_battles if rated and rated.run == record.run else 0,
        against={
            rival: Results(pair.battles, pair.wins, pair.losses, pair.undelivered_gap)
            for rival, pair in (rated.rivals if rated else {}).items()
            if (pair.run, pair.rival_run) == (record.run, runs.get(rival))
        },
        pinned=record.pinned,
        champion=record.champion,
        safe_of_judged=(round((record.family_friendly_score or 0) * judged), judged) if judged else None,
        safety=record.family_friendly_details,
        live_safety=live if live and live.run == record.run else None,
        held=is_held(record, held_under),
        shadow=record.shadow,
        spared=is_spared(record, manual),
        failing_since=record.failing_since,
        selecting=record.submission_id in selecting,
    )
