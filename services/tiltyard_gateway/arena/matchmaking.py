"""Spends battles where they decide most: newcomers and open questions, against the rating leaders."""

import random
from collections.abc import Iterable
from itertools import combinations

from tiltyard_arena.standings import Contender, Standings

NEWCOMER_BATTLES = 50
URGENT = 4.0
SETTLED = 0.02
EXPLORATION = 0.05
"""The share of battles between any two models, so that no rating rests on one rival alone."""

Weights = dict[tuple[str, str], float]


def pair_weights(standings: Standings, keep_best: int) -> Weights:
    """How often each pair should be drawn."""
    # A newcomer's rating is mostly luck, so it leads only when there is nobody else.
    by_rating = sorted(standings.best_first(), key=lambda model: (_is_newcomer(model), -(model.rating or 0)))
    weights = dict.fromkeys(combinations([contender.name for contender in by_rating], 2), 0.0)
    for place, leader in enumerate(by_rating[:keep_best]):
        for challenger in by_rating[place + 1 :]:
            weights[leader.name, challenger.name] = _pair_weight(standings, leader, challenger)
    spread = EXPLORATION * sum(weights.values()) / max(len(weights), 1)
    return {pair: weight + spread for pair, weight in weights.items()}


def _is_newcomer(model: Contender) -> bool:
    return model.battles < NEWCOMER_BATTLES


def _pair_weight(standings: Standings, leader: Contender, challenger: Contender) -> float:
    if standings.beats(leader, challenger) or standings.beats(challenger, leader):
        return SETTLED
    joins_two_groups = leader.group != challenger.group
    return URGENT if joins_two_groups or _is_newcomer(challenger) or challenger.champion else 1.0


def line_up(weights: Weights, names: Iterable[str], rng: random.Random) -> list[str]:
    """The two that battle, then the others in the order in which they stand in for one that fails."""
    [pair] = rng.choices(list(weights), list(weights.values()))
    reserves = [name for name in names if name not in pair]
    return [*pair, *rng.sample(reserves, len(reserves))]
