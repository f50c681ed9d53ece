import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from tiltyard_arena.evidence import log_e_value
from tiltyard_settings import Settings


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (30, 10), (5, 25), (12.5, 3.25), (560, 440)])
def test_the_e_value_is_the_likelihood_ratio_under_the_cut_prior(wins, losses):
    def ratio(p):
        return 2 * stats.beta.pdf(p, 20, 20) * math.exp(wins * math.log(2 * p) + losses * math.log(2 - 2 * p))

    assert math.exp(log_e_value(wins, losses)) == pytest.approx(integrate.quad(ratio, 0.5, 1)[0], rel=1e-5)


@given(st.integers(0, 300), st.integers(0, 300))
def test_between_equals_the_e_value_is_a_fair_game(wins, losses):
    now = log_e_value(wins, losses)
    after = np.logaddexp(log_e_value(wins + 1, losses), log_e_value(wins, losses + 1)) - math.log(2)
    assert after == pytest.approx(now, abs=1e-8)


def test_huge_counts_overflow_nothing():
    assert log_e_value(0, 10**7) < 0 < log_e_value(10**7, 0) < math.inf


def test_by_default_one_voter_alone_cannot_retire_a_model():
    settings = Settings()
    assert log_e_value(settings.voter_cap, 0) < math.log(1 / settings.error_rate)
