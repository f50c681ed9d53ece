"""Who takes the title. docs/arena.md has the rule and its limits."""

from tiltyard.records import Record, Status
from tiltyard_arena.standings import Standings
from tiltyard_manager.rules.retirement import format_votes
from tiltyard_manager.rules.step import Step


def new_champion(standings: Standings) -> tuple[str, str] | None:
    """The model that should take the title and why, or None if it stays where it is."""
    if (holder := standings.champion) is None:
        if not standings.contenders:
            return None
        heir = standings.best_first()[0]
        return heir.name, f"It is the {'earliest' if heir.rating is None else 'best rated'} deployed model."
    # Asking for a higher rating too keeps the title from going round a circle.
    heirs = [c for c in standings.contenders if standings.beats(c, holder) and (c.rating or 0) > (holder.rating or 0)]
    if not heirs:
        return None
    heir = max(heirs, key=lambda contender: contender.rating or 0)
    _, wins, losses = standings.results(heir, holder)
    return heir.name, f"It beat {holder.name} by {format_votes(wins)} wins to {format_votes(losses)}."


def crown(step: Step, record: Record, reason: str) -> None:
    if record.status is not Status.DEPLOYED or record.champion:
        return
    for holder in (other for other in step.records.values() if other.champion):
        holder.champion = False
        step.log(holder, "It is no longer the champion.")
    record.champion = True
    step.log(record, f"It is now the champion. {reason}")
