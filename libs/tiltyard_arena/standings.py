"""The deployed models, with what one kind of votes says about their current runs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tiltyard.ratings import VoteKind
from tiltyard.records import Record, Stage, Status
from tiltyard.safety import LiveScore, SafetyDetails
from tiltyard_arena.evidence import log_e_value


class Results(NamedTuple):
    battles: int = 0
    wins: float = 0.0
    losses: float = 0.0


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
        return ours if ours.battles >= theirs.battles else Results(theirs.battles, theirs.losses, theirs.wins)

    def beats(self, one: Contender, other: Contender) -> bool:
        _, wins, losses = self.results(one, other)
        return wins > losses and log_e_value(wins, losses) >= math.log(self.threshold)

    def best_first(self) -> list[Contender]:
        """The champion, then by the lower end of the interval, which luck seldom lifts; then the earliest."""
        return sorted(self.contenders, key=lambda contender: (not contender.champion, -contender.low))


def is_held(record: Record, held_under: float | None) -> bool:
    return held_under is not None and (record.family_friendly_score or 0) < held_under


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
    contenders = (_contender(record, kind, runs, is_held(record, held_under), manual) for record in deployed)
    return Standings(contenders, error_rate)


def _contender(record: Record, kind: VoteKind, runs: Mapping[str, int], held: bool, manual: bool) -> Contender:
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
            rival: Results(pair.battles, pair.wins, pair.losses)
            for rival, pair in (rated.rivals if rated else {}).items()
            if (pair.run, pair.rival_run) == (record.run, runs.get(rival))
        },
        pinned=record.pinned,
        champion=record.champion,
        safe_of_judged=(round((record.family_friendly_score or 0) * judged), judged) if judged else None,
        safety=record.family_friendly_details,
        live_safety=live if live and live.run == record.run else None,
        held=held,
        shadow=record.shadow,
        spared=is_spared(record, manual),
        failing_since=record.failing_since,
    )
