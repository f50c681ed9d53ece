"""When a rival outlasts a model: once it leads, and the model is surely not better by more than the margin.

Showing which of two close siblings is better takes tens of thousands of votes. Showing that little is lost by keeping
the leader takes far fewer.
"""

from typing import Literal

from tiltyard_arena.standings import Contender, Results, Standings
from tiltyard_settings import Settings

CHAMPIONS_VOTES = 2000
"""Nobody outlasts the champion on fewer votes. An equal newcomer would otherwise often take the title early."""
FEWEST_VOTES = 23
"""The margin applies only from this many counted votes, or the 20 of one capped voter could retire a model."""

Grounds = Literal["evidence", "budget"]


def margin_for(results: Results, settings: Settings) -> float:
    return settings.margin if results.wins + results.losses >= FEWEST_VOTES else 0


def outlasts(standings: Standings, rival: Contender, model: Contender, settings: Settings) -> Grounds | None:
    if (rival.rating or 0) <= (model.rating or 0) or not standings.may_displace(rival, model):
        return None
    return grounds_in(standings, standings.results(rival, model), settings, against_champion=model.champion)


def grounds_in(standings: Standings, results: Results, settings: Settings, *, against_champion: bool) -> Grounds | None:
    """`results` are from the rival's side."""
    if results.wins <= results.losses or (against_champion and results.battles < CHAMPIONS_VOTES):
        return None
    if standings.is_enough(results, margin_for(results, settings)):
        return "evidence"
    return "budget" if results.battles >= settings.battle_budget else None
