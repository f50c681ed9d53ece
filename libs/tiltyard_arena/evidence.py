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
def log_e_value(wins: float, losses: float, margin: float = 0.0) -> float:
    """The evidence against the null, which is that the other model is `margin` Elo better.

    It is the likelihood of the results if the chance to win has the prior cut to above the null's, over the null's own.
    """
    null = 1 / (1 + 10 ** (margin / 400))
    posterior_above = float(betainc(PRIOR + losses, PRIOR + wins, 1 - null))
    if posterior_above == 0:
        return -math.inf
    prior_above = float(betainc(PRIOR, PRIOR, 1 - null))
    uncut = _log_beta(PRIOR + wins, PRIOR + losses) - _log_beta(PRIOR, PRIOR)
    under_null = wins * math.log(null) + losses * math.log(1 - null)
    return uncut + math.log(posterior_above / prior_above) - under_null
