import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.lengths import GAP, controlled_ratings, read_llmfao, wordy_against_better
from tiltyard_arena.bradley_terry import Fit
from tiltyard_arena.length_control import BUCKETS, CellCount, bucket_of

LENGTHS = st.integers(0, 2**31)


def test_a_model_that_wins_by_length_is_ranked_below_the_better_one():
    rng = np.random.default_rng(0)
    runs = [controlled_ratings(wordy_against_better(rng)) for _ in range(10)]
    assert np.mean([ratings["better"] - ratings["wordy"] for ratings in runs]) == pytest.approx(GAP, abs=8)


def test_the_fit_on_cells_is_that_on_every_vote(outside_data):
    votes = read_llmfao(outside_data)
    outcomes = [tuple(vote.outcome == word for word in ("win", "loss", "tie")) for vote in votes]
    feature = [(vote.left_length - vote.right_length) / max(vote.left_length + vote.right_length, 1) for vote in votes]
    exact = Fit([(vote.left, vote.right) for vote in votes], outcomes, feature).estimates()
    assert np.ptp([rating - exact[name].rating for name, rating in controlled_ratings(votes).items()]) < 1


@given(st.lists(st.tuples(LENGTHS, LENGTHS)), st.randoms())
def test_taking_the_votes_out_in_any_order_leaves_nothing(lengths, rng):
    tally = CellCount()
    for first, second in lengths:
        assert 0 <= bucket_of(first, second) < BUCKETS
        tally.add(first, second)
    for first, second in rng.sample(lengths, len(lengths)):
        tally.add(first, second, amount=-1)
    assert tally == CellCount()
