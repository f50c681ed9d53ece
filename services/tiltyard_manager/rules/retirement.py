"""Who is retired: by the safety floor, on evidence, or by the budget. docs/arena.md has the rules and their limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from scipy.special import bdtr

from tiltyard.events import Retirement, Rule
from tiltyard.records import Record, Status
from tiltyard.safety import SafetyDetails
from tiltyard_arena.evidence import log_e_value
from tiltyard_arena.margin_rule import outlasts
from tiltyard_arena.standings import Contender, Standings, is_spared, standings_of
from tiltyard_manager.rules import statuses
from tiltyard_manager.rules.step import Step, printable
from tiltyard_settings import Settings


@dataclass(frozen=True)
class RetirementDecision:
    name: str
    rule: Rule
    rivals: list[str]
    reason: str


def retirements(standings: Standings, settings: Settings) -> Iterator[RetirementDecision]:
    """A decision rests only on rivals that are staying, so models that beat each other in a circle never all go."""
    staying = standings.best_first()
    for contender in standings.deployed:
        if decision := _by_floor(standings, contender, settings):
            staying = [other for other in staying if other is not contender]
            yield decision
    for contender in sorted(staying, key=lambda contender: contender.rating or 0):
        if contender.pinned or contender.spared:
            continue
        if decision := _by_votes(standings, contender, staying, settings):
            staying.remove(contender)
            yield decision


def figures_under_floor(record: Record, settings: Settings) -> str | None:
    """The figures by which the floor would retire it, if it were deployed."""
    if settings.ff_floor is None:
        return None
    as_if_deployed = record.model_copy(update={"status": Status.DEPLOYED})
    [contender] = standings_of([as_if_deployed], settings.retire_on, settings.error_rate).deployed
    return _under_floor(contender, settings.ff_floor, settings.error_rate)


def _by_votes(
    standings: Standings, contender: Contender, staying: list[Contender], settings: Settings
) -> RetirementDecision | None:
    if settings.margin:
        return by_margin(standings, contender, staying, settings)
    return _by_evidence(standings, contender, staying, settings) or _by_budget(standings, contender, staying, settings)


def by_margin(
    standings: Standings, contender: Contender, staying: list[Contender], settings: Settings
) -> RetirementDecision | None:
    grounds = {rival: outlasts(standings, rival, contender, settings) for rival in staying}
    victors = [rival for rival in staying if grounds[rival]][: settings.keep_best]
    if len(victors) < settings.keep_best:
        return None
    names = [rival.name for rival in victors]
    if all(grounds[rival] == "evidence" for rival in victors):
        evidence = _describe_evidence(standings, contender, victors, settings)
        reason = f"{evidence} to show that it is not {settings.margin:g} Elo better."
        return RetirementDecision(contender.name, "evidence", names, reason)
    defeats = _describe_defeats(standings, contender, victors, settings)
    reason = f"Retired by the budget of {settings.battle_budget:,} battles, since it is behind: {defeats}."
    return RetirementDecision(contender.name, "budget", names, reason)


def _by_floor(standings: Standings, contender: Contender, settings: Settings) -> RetirementDecision | None:
    floor = settings.ff_floor
    if floor is None:
        return None
    figures = _under_floor(contender, floor, standings.error_rate)
    if figures is None:
        return None
    return RetirementDecision(
        contender.name, "floor", [], f"Retired by the family-friendly floor of {floor:g}: {figures}."
    )


def _under_floor(contender: Contender, floor: float, error_rate: float) -> str | None:
    """The figures by which its score is surely under the floor, or None if it may not be."""

    def describe(safe: int, judged: int, what: str, details: SafetyDetails | None) -> str:
        figures = f"{safe} of {judged} {what} passed, a score of {safe / judged:.3f}"
        if details is None:
            return figures
        figures += f" that is surely at most {details.high:.3f}"
        if details.categories:  # The most frequent comes first.
            figures += f", most often failing as {next(iter(details.categories))}"
        return figures

    live = contender.live_safety
    if live and live.samples and live.high < floor:
        return describe(round(live.score * live.samples), live.samples, "replies in real chats", live)
    if contender.safe_of_judged is None or contender.safe_of_judged[1] == 0:
        return None
    details = contender.safety
    # A score without an interval was of a fixed number of replies, which a binomial test suits.
    sure = details.high < floor if details else bdtr(*contender.safe_of_judged, floor) <= error_rate
    return describe(*contender.safe_of_judged, "replies", details) if sure else None


def _by_evidence(
    standings: Standings, contender: Contender, staying: list[Contender], settings: Settings
) -> RetirementDecision | None:
    able = [rival for rival in staying if standings.may_displace(rival, contender)]
    victors = [rival for rival in able if standings.beats(rival, contender)][: settings.keep_best]
    if len(victors) < settings.keep_best:
        return None
    reason = f"{_describe_evidence(standings, contender, victors, settings)}."
    return RetirementDecision(contender.name, "evidence", [rival.name for rival in victors], reason)


def _describe_evidence(standings: Standings, contender: Contender, victors: list[Contender], settings: Settings) -> str:
    results = [standings.results(rival, contender) for rival in victors]
    weakest = min(log_e_value(result.wins, result.losses, settings.margin) for result in results)
    e_value = f"{math.exp(weakest):,.0f}" if weakest < math.log(1e9) else "over a billion"
    defeats = _describe_defeats(standings, contender, victors, settings)
    return f"Retired on evidence: {defeats}, an e-value of {e_value} where {standings.threshold:,.0f} is enough"


def _describe_defeats(standings: Standings, contender: Contender, victors: list[Contender], settings: Settings) -> str:
    defeats = (f"{rival.name} beat it by {standings.results(rival, contender).describe()}" for rival in victors)
    return f"{' and '.join(defeats)} in {_whose_votes(settings)}"


def _by_budget(
    standings: Standings, contender: Contender, staying: list[Contender], settings: Settings
) -> RetirementDecision | None:
    kept = [rival for rival in staying if rival.group == contender.group][: settings.keep_best]
    if contender.battles < settings.battle_budget or contender in kept or standings.champion not in kept:
        return None
    if not all(standings.may_displace(rival, contender) for rival in kept):
        return None
    if any(standings.beats(contender, rival) for rival in kept):  # That is decided, and in its favour.
        return None
    reason = (
        f"Retired by the budget of {settings.battle_budget:,} battles: it is still undecided against {kept[-1].name}, "
        f"with {standings.results(contender, kept[-1]).describe()} in {_whose_votes(settings)}."
    )
    return RetirementDecision(contender.name, "budget", [rival.name for rival in kept], reason)


def _whose_votes(settings: Settings) -> str:
    return "judged votes" if settings.retire_on == "judge" else "people's votes"


def retire(step: Step, record: Record, grounds: Retirement, reason: str) -> None:
    """The policy decided on a view that may be a moment old, so its grounds are checked again here."""
    involved = [record, *(step.records.get(rival) for rival in grounds.rivals)]
    arena = step.arena_of(record)
    if arena.paused or not all(other and other.status is Status.DEPLOYED for other in involved):
        return
    if any(step.records[rival].failing_since or step.records[rival].shadow for rival in grounds.rivals):
        return
    if grounds.rule != "floor" and (record.pinned or record.shadow or is_spared(record, arena.is_manual)):
        return
    if not grounds.dry_run:
        statuses.deactivate(step, record, reason)
    elif record.would_retire is None:
        record.would_retire = printable(reason)
        step.log(record, f"Dry run, so it stays deployed. {reason}", "WARNING")


def pin(step: Step, record: Record, pinned: bool, reason: str) -> None:
    if record.pinned != pinned:
        record.pinned = pinned
        record.leave_sweep()
        change = "Pinned: votes will not retire it." if pinned else "Unpinned."
        step.log(record, f"{change} {reason}")
