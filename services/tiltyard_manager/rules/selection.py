"""What falls due in a sweep: the judged battles of a round, and the dropping of its worse half."""

from collections.abc import Iterator
from typing import NamedTuple

from tiltyard.records import Record, Stage
from tiltyard_arena.halving import Round
from tiltyard_arena.sweeps import SweepState, group_by_sweep
from tiltyard_manager.rules import statuses
from tiltyard_manager.rules.step import Step

SETTLE_SECONDS = 3
"""A sweep's variants are submitted one by one, and the rater takes a moment over the judge's last votes."""


class Drop(NamedTuple):
    record: Record
    keep: int
    reason: str


class JudgedMatch(NamedTuple):
    record: Record
    rival: Record


def due_in(sweep: SweepState) -> Iterator[Drop | JudgedMatch]:
    current = sweep.round
    if current is None or sweep.starting:
        return
    if sweep.basis == "judge":
        matches = _matches(sweep, current)
        idle = [match for match in matches if not _is_being_judged(match.record)]
        unplayed = [match for match in idle if not _has_played(match)]
        if _has_settled(sweep):
            yield from unplayed
        is_over = len(idle) == len(matches) and not unplayed and _has_settled(sweep) and _has_verdicts(sweep)
    else:
        is_over = sweep.mean_turns >= current.turns_each
    if is_over:
        for place, record in enumerate(sweep.best_first[current.keep :], current.keep + 1):
            yield Drop(record, current.keep, _reason(sweep, current, record, place))


def _matches(sweep: SweepState, current: Round) -> list[JudgedMatch]:
    """All meet one of their own. It is another in each round, since a pair's conversations are judged only once."""
    rival = sweep.survivors[(current.number - 1) % len(sweep.survivors)]
    return [JudgedMatch(record, rival) for record in sweep.survivors if record is not rival]


def _is_being_judged(record: Record) -> bool:
    return record.evaluation is not None and not record.stage_ended(Stage.EVALUATE)


def _has_played(match: JudgedMatch) -> bool:
    evaluation = match.record.evaluation
    return evaluation is not None and evaluation.rivals == [match.rival.submission_id]


def _has_verdicts(sweep: SweepState) -> bool:
    """If the judge has failed altogether, there is nothing to choose by."""
    return any("judge" in record.ratings for record in sweep.survivors)


def _has_settled(sweep: SweepState) -> bool:
    ages = [(sweep.now - record.timestamp).total_seconds() for record in sweep.variants]
    for record in sweep.survivors:
        if timing := record.stages.get(Stage.EVALUATE):
            ages.append((sweep.now - timing.started).total_seconds() - (timing.seconds or 0))
    return min(ages) >= SETTLE_SECONDS + sweep.settings.rating_interval


def _reason(sweep: SweepState, current: Round, record: Record, place: int) -> str:
    standing = sweep.describe_standing(record) or "no battles"
    return (
        f"Dropped by selection in round {current.number} of {len(sweep.rounds)} of its sweep: it came {place} of "
        f"{len(sweep.survivors)}, with {standing}. A selection is no test, so this does not show that it is worse."
    )


def drop(step: Step, record: Record, keep: int, reason: str) -> None:
    """The order may have changed between two looks at one round, so no more are dropped than the round allows."""
    entry = record.submission.sweep
    if entry is None or step.arena_of(record).paused:
        return
    variants = group_by_sweep(step.records.values())[entry.name]
    survivors = SweepState(variants, step.settings_of(record.arena), step.time).survivors
    if len(survivors) <= keep or not any(one is record for one in survivors):
        return
    statuses.deactivate(step, record, reason)
    if len(survivors) == 2:
        [winner] = (one for one in survivors if one is not record)
        step.log(winner, "Its sweep has picked it. From here on it is a challenger like any other.")
