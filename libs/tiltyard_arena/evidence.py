"""The evidence that one model beats another: an e-value, which stays valid however often it is looked at.

If the model is no better, the chance that its e-value ever reaches t is at most 1/t (Ville's inequality). An ordinary
interval that is checked after each vote has no such bound.
"""

import math
from functools import lru_cache

from scipy.special import betainc

PRIOR = 20.0
"""Beta(20, 20) expects gaps of about 50 Elo, so the evidence grows fastest for gaps of that size."""


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@lru_cache(maxsize=4096)
def log_e_value(wins: float, losses: float) -> float:
    """The likelihood of the results if the chance to win has the prior cut to p > 1/2, over that if p = 1/2."""
    above_half = float(betainc(PRIOR + losses, PRIOR + wins, 0.5))
    if above_half == 0:
        return -math.inf
    uncut = (wins + losses) * math.log(2) + _log_beta(PRIOR + wins, PRIOR + losses) - _log_beta(PRIOR, PRIOR)
    return uncut + math.log(2 * above_half)
