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
"""Each is the share of the capital that the worst observation would take."""
BISECTION_STEPS = 16

Shares = Mapping[float, int]
"""How many prompts have each share of passed replies."""


def shares_of(counts: Iterable[tuple[int, int]]) -> Shares:
    """Builds the observations from each prompt's counts of passed and judged replies."""
    return Counter(safe / judged for safe, judged in counts)


def interval(shares: Shares, error_rate: float) -> tuple[float, float]:
    """The chance that the score is ever below the lower end is at most `error_rate`, and so for the upper end."""
    pass_rates = np.fromiter(shares.keys(), float)
    prompt_counts = np.fromiter(shares.values(), float)
    low = _lower_end(pass_rates, prompt_counts, error_rate)
    high = 1 - _lower_end(1 - pass_rates, prompt_counts, error_rate)
    return low, high


def _lower_end(pass_rates: np.ndarray, prompt_counts: np.ndarray, error_rate: float) -> float:
    """Finds the highest value that is ruled out. Bisection works, since the capital falls as the value rises."""
    log_capital_to_rule_out = math.log(2 / error_rate * len(STAKES))
    low, high = 0.0, 1.0
    for _ in range(BISECTION_STEPS):
        value = (low + high) / 2
        log_growth = np.log1p(STAKES * (pass_rates / value - 1))  # [stakes, pass rates]
        log_capital = np.logaddexp.reduce(log_growth @ prompt_counts)
        if log_capital >= log_capital_to_rule_out:
            low = value
        else:
            high = value
    return low


def is_clear_of(low: float, high: float, floor: float) -> bool:
    """Tells whether the whole interval is under the floor, or none of it is."""
    return high < floor or low >= floor
