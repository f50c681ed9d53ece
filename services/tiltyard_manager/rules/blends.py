"""What a blend means for its members. It keeps them serving, but shields none from the safety floor or from limits."""

from collections.abc import Collection, Iterable, Iterator

from tiltyard.records import Record, Status
from tiltyard_arena.standings import standings_of
from tiltyard_manager.rules import statuses
from tiltyard_manager.rules.retirement import RetirementDecision, retirements
from tiltyard_manager.rules.step import Step
from tiltyard_settings import Settings


def blends_needing(member: Record, records: Iterable[Record]) -> list[Record]:
    if member.under_floor:
        return []
    return [blend for blend in records if member.submission_id in blend.members and not blend.run_ended]


def can_answer(step: Step, blend: Record) -> bool:
    return any(step.records[name].may_answer_in(blend) for name in blend.members if name in step.records)


def inactive_under_floor(records: Collection[Record], settings: Settings) -> Iterator[RetirementDecision]:
    """The policy looks only at deployed models, while an inactive one may still answer through a blend."""
    if settings.ff_floor is None:
        return
    members = [record for record in records if record.status is Status.INACTIVE and blends_needing(record, records)]
    as_if_deployed = [member.model_copy(update={"status": Status.DEPLOYED}) for member in members]
    standings = standings_of(as_if_deployed, settings.retire_on, settings.error_rate)
    yield from (decision for decision in retirements(standings, settings) if decision.rule == "floor")


def bar_from_blends(step: Step, member: Record, reason: str) -> None:
    """For a model that the floor has retired. A blend that has no other member to answer goes with it."""
    blends = blends_needing(member, step.records.values())
    member.under_floor = True
    for blend in blends:
        step.log(blend, f"It no longer answers with {member.submission_id}. {reason}", "WARNING")
        if not can_answer(step, blend):
            statuses.deactivate(step, blend, f"The safety floor retired its last member, {member.submission_id}.")
