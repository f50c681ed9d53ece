import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from tiltyard_arena.e_values import Share, log_e_value, log_e_value_of_shares
from tiltyard_process.settings import Settings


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


@pytest.mark.parametrize("margin", [0, 15, 200])
@pytest.mark.parametrize("votes", [1, 30, 500])
def test_under_the_null_the_e_value_is_one_on_average(margin, votes):
    chances = stats.binom.pmf(np.arange(votes + 1), votes, 1 / (1 + 10 ** (margin / 400)))
    e_values = [math.exp(log_e_value(wins, votes - wins, margin)) for wins in range(votes + 1)]
    assert chances @ e_values == pytest.approx(1)


@pytest.mark.parametrize("share", [0.02, 0.5])
def test_equal_shares_that_are_looked_at_after_each_turn_are_seldom_told_apart(share):
    counts = (np.random.default_rng(0).random((400, 200, 2)) < share).cumsum(axis=1).tolist()

    def is_ever_shown(run):
        looks = (log_e_value_of_shares(Share(a, n), Share(b, n)) for n, (a, b) in enumerate(run, 1))
        return max(looks) >= math.log(20)

    assert sum(map(is_ever_shown, counts)) <= len(counts) / 20


def test_huge_counts_overflow_nothing():
    assert log_e_value(0, 10**7) < 0 < log_e_value(10**7, 0) < math.inf


def test_by_default_one_voter_alone_cannot_retire_a_model():
    settings = Settings()
    assert log_e_value(settings.voter_cap, 0) < math.log(1 / settings.error_rate)
