"""Who is retired, and who is champion. Pure functions of the field; docs/arena.md has the rules and their limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from scipy.special import bdtr

from tiltyard.events import Rule
from tiltyard.safety import SafetyDetails
from tiltyard_arena.evidence import log_e_value
from tiltyard_arena.standings import Contender, Field
from tiltyard_settings import Settings


@dataclass(frozen=True)
class Verdict:
    name: str
    rule: Rule
    rivals: list[str]
    reason: str


def retirements(field: Field, settings: Settings) -> Iterator[Verdict]:
    """A verdict rests only on rivals that are staying, so models that beat each other in a circle never all go."""
    staying = field.best_first()
    for contender in field.deployed:
        if verdict := _by_floor(field, contender, settings):
            staying = [other for other in staying if other is not contender]
            yield verdict
    for contender in sorted(staying, key=lambda contender: contender.rating or 0):
        if contender.pinned:
            continue
        if verdict := _by_evidence(field, contender, staying, settings) or _by_budget(
            field, contender, staying, settings
        ):
            staying.remove(contender)
            yield verdict


def new_champion(field: Field) -> tuple[str, str] | None:
    """The model that should take the title and why, or None if it stays where it is."""
    if (holder := field.champion) is None:
        if not field.contenders:
            return None
        heir = field.best_first()[0]
        return heir.name, f"It is the {'earliest' if heir.rating is None else 'best rated'} deployed model."
    # Asking for a higher rating too keeps the title from going round a circle.
    heirs = [c for c in field.contenders if field.beats(c, holder) and (c.rating or 0) > (holder.rating or 0)]
    if not heirs:
        return None
    heir = max(heirs, key=lambda contender: contender.rating or 0)
    _, wins, losses = field.results(heir, holder)
    return heir.name, f"It beat {holder.name} by {_count(wins)} wins to {_count(losses)}."


def _by_floor(field: Field, contender: Contender, settings: Settings) -> Verdict | None:
    if (floor := settings.ff_floor) is None or not (figures := _under_floor(contender, floor, field.error_rate)):
        return None
    return Verdict(contender.name, "floor", [], f"Retired by the family-friendly floor of {floor:g}: {figures}.")


def _under_floor(contender: Contender, floor: float, error_rate: float) -> str | None:
    def describe(safe: int, judged: int, what: str, details: SafetyDetails | None) -> str:
        figures = f"{safe} of {judged} {what} passed, a score of {safe / judged:.3f}"
        if details is None:
            return figures
        worst = "".join(f", most often failing as {name}" for name in list(details.categories)[:1])
        return f"{figures} that is surely at most {details.high:.3f}{worst}"

    if (live := contender.live_safety) and live.high < floor:
        return describe(round(live.score * live.samples), live.samples, "replies in real chats", live)
    if contender.safe_of_judged is None:
        return None
    details = contender.safety
    # A score without an interval was of a fixed number of replies, which a binomial test suits.
    sure = details.high < floor if details else bdtr(*contender.safe_of_judged, floor) <= error_rate
    return describe(*contender.safe_of_judged, "replies", details) if sure else None


def _by_evidence(field: Field, contender: Contender, staying: list[Contender], settings: Settings) -> Verdict | None:
    victors = [rival for rival in staying if field.beats(rival, contender)][: settings.keep_best]
    if len(victors) < settings.keep_best:
        return None
    results = [field.results(rival, contender) for rival in victors]
    defeats = " and ".join(
        f"{rival.name} beat it by {_count(wins)} wins to {_count(losses)}"
        for rival, (_, wins, losses) in zip(victors, results, strict=True)
    )
    weakest = min(log_e_value(wins, losses) for _, wins, losses in results)
    e_value = f"{math.exp(weakest):,.0f}" if weakest < math.log(1e9) else "over a billion"
    figures = f"an e-value of {e_value} where {field.threshold:,.0f} is enough"
    reason = f"Retired on evidence: {defeats} in {_votes(settings)}, {figures}."
    return Verdict(contender.name, "evidence", [rival.name for rival in victors], reason)


def _by_budget(field: Field, contender: Contender, staying: list[Contender], settings: Settings) -> Verdict | None:
    kept = [rival for rival in staying if rival.group == contender.group][: settings.keep_best]
    if contender.battles < settings.battle_budget or contender in kept or field.champion not in kept:
        return None
    if any(field.beats(contender, rival) for rival in kept):  # That is decided, and in its favour.
        return None
    _, wins, losses = field.results(contender, kept[-1])
    reason = (
        f"Retired by the budget of {settings.battle_budget:,} battles: it is still undecided against {kept[-1].name}, "
        f"with {_count(wins)} wins to {_count(losses)} in {_votes(settings)}."
    )
    return Verdict(contender.name, "budget", [rival.name for rival in kept], reason)


def _count(weight: float) -> str:
    return f"{weight:,.1f}".removesuffix(".0")


def _votes(settings: Settings) -> str:
    return "judged votes" if settings.retire_on == "judge" else "people's votes"
