"""An interval for a score that holds however often it is looked at, and however alike the replies to one prompt are.

The unit is the prompt, and its observation is the share of its replies that passed. A value is ruled out once bets
against it, averaged over fixed stakes, have multiplied their capital enough. If it is the true value, that capital is a
martingale while new prompts come in, and a reverse martingale while known ones get more replies. Ville's inequality
bounds each of the two phases, so each is given half of the error rate.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

STAKES = np.array([0.08, 0.15, 0.25, 0.4, 0.6, 0.85])[:, None]
"""As shares of the capital that the worst observation would take."""

Shares = Mapping[float, int]
"""How many prompts have each share of passed replies."""


def shares_of(counts: Iterable[tuple[int, int]]) -> Shares:
    """From each prompt's passed and judged replies."""
    return Counter(safe / judged for safe, judged in counts)


def interval(shares: Shares, error_rate: float) -> tuple[float, float]:
    """The chance that the score is ever below the lower end is at most `error_rate`, and so for the upper end."""
    passed, prompts = np.fromiter(shares, float), np.fromiter(shares.values(), float)
    return _lower_end(passed, prompts, error_rate), 1 - _lower_end(1 - passed, prompts, error_rate)


def _lower_end(passed: np.ndarray, prompts: np.ndarray, error_rate: float) -> float:
    enough, low, high = math.log(2 / error_rate * len(STAKES)), 0.0, 1.0
    for _ in range(16):  # The capital falls as the value rises.
        value = (low + high) / 2
        capital = np.logaddexp.reduce(np.log1p(STAKES * (passed / value - 1)) @ prompts)
        low, high = (value, high) if capital >= enough else (low, value)
    return low


def is_known(low: float, high: float, precision: float, floor: float | None) -> bool:
    return high - low <= 2 * precision or (floor is not None and not low < floor <= high)
