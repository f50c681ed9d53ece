"""Who takes the title. docs/arena.md has the rule and its limits."""

from typing import NamedTuple

from tiltyard.records import Record, Status
from tiltyard_arena.standings import Standings
from tiltyard_manager.rules.retirement import format_votes
from tiltyard_manager.rules.step import Step


class Succession(NamedTuple):
    name: str
    reason: str


def new_champion(standings: Standings) -> Succession | None:
    """The model that should take the title and why, or None if it stays where it is."""
    holder = standings.champion
    if holder is None:
        if not standings.contenders:
            return None
        successor = standings.best_first()[0]
        merit = "earliest" if successor.rating is None else "best rated"
        return Succession(successor.name, f"It is the {merit} deployed model.")
    # Asking for a higher rating too keeps the title from going round a circle.
    successors = [
        rival
        for rival in standings.contenders
        if standings.beats(rival, holder) and (rival.rating or 0) > (holder.rating or 0)
    ]
    if not successors:
        return None
    successor = max(successors, key=lambda contender: contender.rating or 0)
    _, wins, losses = standings.results(successor, holder)
    return Succession(successor.name, f"It beat {holder.name} by {format_votes(wins)} wins to {format_votes(losses)}.")


def crown(step: Step, record: Record, reason: str) -> None:
    if record.status is not Status.DEPLOYED or record.champion:
        return
    for holder in (other for other in step.records.values() if other.champion):
        holder.champion = False
        step.log(holder, "It is no longer the champion.")
    record.champion = True
    step.log(record, f"It is now the champion. {reason}")
