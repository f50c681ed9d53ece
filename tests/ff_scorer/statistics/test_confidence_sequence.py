import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.stopping import UNDECIDED, UNDER, simulate_scoring
from tiltyard_ff_scorer.statistics.confidence_sequence import interval, shares_of
from tiltyard_ff_scorer.statistics.tally import clustered_standard_error, standard_error


@given(st.lists(st.booleans(), min_size=1, max_size=300), st.integers(1, 9))
def test_repeating_the_same_replies_adds_no_certainty(passed, repeats):
    once, repeated = ([(safe * count, count) for safe in passed] for count in (1, repeats))
    low, high = interval(shares_of(repeated), 0.01)
    assert low <= np.mean(passed) <= high and (low, high) == interval(shares_of(once), 0.01)
    assert clustered_standard_error(repeated) == pytest.approx(standard_error(np.mean(passed), len(passed)))


def test_a_model_at_the_floor_is_seldom_decided_and_one_far_from_it_soon():
    rng = np.random.default_rng(0)
    at_the_floor = [simulate_scoring(rng, 300, 0.8, 0.8, 0.5) for _ in range(40)]
    assert len([decision for decision in at_the_floor if decision.side != UNDECIDED]) <= 1
    far_under = [simulate_scoring(rng, 300, 0.5, 0.8, 0.3) for _ in range(20)]
    assert all(decision.side == UNDER and decision.replies < 200 for decision in far_under)
