"""Whom the votes, or a vacancy, give the title to. docs/arena.md has the rule and its limits."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from tiltyard.records import Record
from tiltyard_arena.heirs import heirs
from tiltyard_arena.standings import Contender, Standings
from tiltyard_db.arenas import ArenaState
from tiltyard_manager.rules.health import grace, is_steady
from tiltyard_manager.rules.retirement import by_margin
from tiltyard_settings import Settings


class Succession(NamedTuple):
    name: str
    reason: str


def new_champion(standings: Standings, settings: Settings) -> Succession | None:
    """The model that should take the title and why, or None if it stays where it is."""
    holder = standings.champion
    if holder is None:
        return _best_healthy(standings)
    # Asking for a higher rating too keeps the title from going round a circle.
    successors = [
        rival
        for rival in standings.contenders
        if standings.may_displace(rival, holder)
        and standings.beats(rival, holder)
        and (rival.rating or 0) > (holder.rating or 0)
    ]
    if not successors:
        return _outlaster_of(holder, standings, settings)
    successor = max(successors, key=lambda contender: contender.rating or 0)
    return Succession(successor.name, f"It beat {holder.name} by {standings.results(successor, holder).describe()}.")


def _outlaster_of(holder: Contender, standings: Standings, settings: Settings) -> Succession | None:
    """The best of the rivals that would retire the champion by the margin rule."""
    if not settings.margin or holder.pinned:
        return None
    by_rating = sorted(standings.contenders, key=lambda contender: -(contender.rating or 0))
    decision = by_margin(standings, holder, by_rating, settings)
    if decision is None:
        return None
    successor = next(rival for rival in by_rating if rival.name == decision.rivals[0])
    results = standings.results(successor, holder)
    return Succession(successor.name, f"It outlasted {holder.name}, by {results.describe()}.")


def successor_of_failing_champion(
    standings: Standings, records: Mapping[str, Record], now: datetime, settings: Settings
) -> Succession | None:
    """The model that should take the title from a champion that has been failing for longer than its grace."""
    holder = standings.champion
    if not (holder and holder.failing_since) or now - holder.failing_since < grace(settings):
        return None
    for rival in standings.best_first():
        if is_steady(records[rival.name], now, settings):
            return Succession(
                rival.name, f"{holder.name} has been failing for over {grace(settings).total_seconds():g} s."
            )
    return None


def heir_to_vacant_title(arena: ArenaState, records: Mapping[str, Record], settings: Settings) -> Succession | None:
    for heir in heirs(arena.former_champions, records, settings.held_under):
        if not heir.failing_since:
            return Succession(heir.submission_id, "It is the last champion that still serves.")
    return None


def groundless_proposals(standings: Standings, records: Mapping[str, Record]) -> list[str]:
    """Those that votes proposed, and that no longer even lead the champion, as when the votes were voided."""
    holder = standings.champion
    groundless = []
    for contender in standings.contenders:
        record = records[contender.name]
        if holder and record.proposed and not record.replaces:
            results = standings.results(contender, holder)
            if results.wins <= results.losses:
                groundless.append(contender.name)
    return groundless


def _best_healthy(standings: Standings) -> Succession | None:
    healthy = [contender for contender in standings.best_first() if not contender.failing_since]
    if not healthy:
        return None
    merit = "earliest" if healthy[0].rating is None else "best rated"
    return Succession(healthy[0].name, f"It is the {merit} deployed model.")
