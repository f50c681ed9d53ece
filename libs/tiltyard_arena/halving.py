"""Successive halving: a budget of turns is split evenly over the rounds, and each round drops the worse half.

It selects, and promises no error rate. Telling near-equal variants apart with certainty would take years of chats.
"""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

from tiltyard.ratings import OwnSignals

PRIOR_TURNS = 10
"""Each rate starts as if from so many turns at the rate of all, so that a variant without turns ranks in the middle."""


class Round(NamedTuple):
    number: int
    variants: int
    keep: int
    turns_each: float
    """What a survivor has had when this round ends, in this round and the earlier ones."""


def plan_rounds(size: int, budget: int) -> list[Round]:
    counts = [size]
    while counts[-1] > 1:
        counts.append(math.ceil(counts[-1] / 2))
    round_count = len(counts) - 1
    turns_each = list(accumulate(budget / round_count / count for count in counts[:-1]))
    return [Round(index + 1, counts[index], counts[index + 1], turns_each[index]) for index in range(round_count)]


def current_round(rounds: list[Round], survivors: int) -> Round | None:
    """The first round that would drop any of them, so that variants that fail count as dropped. None at the end."""
    return next((one for one in rounds if one.keep < survivors), None)


def turns_left(rounds: list[Round], survivors: int, mean_turns: float) -> float:
    left = 0.0
    for one in rounds:
        if one.keep < survivors:
            left += min(one.variants, survivors) * max(one.turns_each - mean_turns, 0)
            mean_turns = max(one.turns_each, mean_turns)
    return left


def approval_rates(signals: Mapping[str, OwnSignals]) -> dict[str, float]:
    """Each variant's thumbs up, less its regenerations and thumbs down, for each turn."""
    all_turns = sum(own.turns for own in signals.values())
    pooled = sum(own.liked - own.disliked for own in signals.values()) / max(all_turns, 1)
    return {
        name: (own.liked - own.disliked + pooled * PRIOR_TURNS) / (own.turns + PRIOR_TURNS)
        for name, own in signals.items()
    }
