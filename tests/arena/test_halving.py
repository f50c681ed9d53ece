import math

from hypothesis import given
from hypothesis import strategies as st

from tiltyard.ratings import OwnSignals
from tiltyard_arena.halving import approval_rates, current_round, plan_rounds, turns_left


@given(st.integers(2, 128), st.integers(1, 10**6))
def test_the_rounds_spend_the_budget_and_end_with_one(size, budget):
    rounds = plan_rounds(size, budget)
    assert len(rounds) == math.ceil(math.log2(size)) and rounds[-1].keep == 1
    assert math.isclose(turns_left(rounds, size, 0), budget)
    for one in rounds:
        assert current_round(rounds, one.variants) == current_round(rounds, one.keep + 1) == one
        assert math.isclose(
            turns_left(rounds, one.keep, one.turns_each), budget * (1 - one.number / len(rounds)), abs_tol=1e-6
        )
    assert current_round(rounds, 1) is None


def test_a_variant_without_turns_ranks_in_the_middle_and_thumbs_up_count_for_one():
    signals = {
        "liked": OwnSignals(turns=100, liked=9, disliked=10),
        "plain": OwnSignals(turns=100, disliked=5),
        "new": OwnSignals(),
        "poor": OwnSignals(turns=100, disliked=20),
    }
    rates = approval_rates(signals)
    assert sorted(rates, key=rates.get, reverse=True) == list(signals)
