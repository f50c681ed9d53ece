import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.ratings import PUBLISHED, coverage, newcomers_effects
from tiltyard_arena.bradley_terry import ELO, PRIOR_SPREAD, Fit, fit
from tiltyard_cli.files.votes import read_votes


def test_the_published_strengths_are_reproduced_within_one_elo(outside_data):
    ours = fit(read_votes(outside_data / "llmfao_votes.csv").counts)
    offsets = [ours[name].rating - ELO * math.log(strength) for name, strength in PUBLISHED.items()]
    assert (len(ours), np.ptp(offsets) < 1) == (59, True)


def test_three_wins_to_one_is_191_elo_and_a_tie_is_half_a_win():
    plain, with_ties = fit({("a", "b"): (3000, 1000, 0)}), fit({("b", "a"): (0, 2000, 2000)})
    assert plain["a"].rating - plain["b"].rating == pytest.approx(400 * math.log10(3), abs=0.05)
    assert with_ties["a"].rating == pytest.approx(plain["a"].rating)


def test_an_undefeated_or_winless_model_has_a_finite_rating_and_a_wide_interval():
    estimates = fit({("a", "b"): (500, 500, 0), ("top", "a"): (8, 0, 0), ("last", "b"): (0, 8, 0)})
    assert 1200 < estimates["top"].rating < 2500 and -500 < estimates["last"].rating < 800
    assert estimates["top"].high - estimates["top"].low > 800


def test_groups_that_never_met_are_rated_apart():
    alone = fit({("a", "b"): (30, 10, 0)})
    both = fit({("a", "b"): (30, 10, 0), ("d", "e"): (5, 50, 0), ("c", "e"): (1, 1, 0)})
    assert {name: estimate.group for name, estimate in both.items()} == {
        "a": "a",
        "b": "a",
        "c": "c",
        "d": "c",
        "e": "c",
    }
    assert both["a"][:3] == pytest.approx(alone["a"][:3], abs=0.1)


@pytest.mark.parametrize("tie_rate", [0, 0.3])
def test_the_intervals_cover_the_truth(tie_rate):
    assert all(0.93 <= share <= 0.97 for share in coverage(np.random.default_rng(0), 400, 6, 2000, tie_rate))


def test_a_newcomers_first_wins_leave_the_others_where_they_are():
    effects = newcomers_effects(np.random.default_rng(0), 100)
    assert max(effect.move for effect in effects) < 3 and max(effect.widening for effect in effects) < 0.1


def test_a_difference_does_not_depend_on_the_anchor_and_spans_no_groups():
    counts = {("a", "b"): (300, 100, 0), ("new", "a"): (2, 0, 0), ("c", "d"): (1, 1, 0)}
    differences = Fit(list(counts), list(counts.values())).differences(["a", "c", "unknown"], "b")
    assert list(differences) == ["a"] and differences["a"].difference == pytest.approx(400 * math.log10(3), abs=1)
    assert differences["a"].high - differences["a"].low == pytest.approx(2 * 1.96 * ELO / math.sqrt(75), rel=0.01)


NAMES = st.sampled_from("abcdef")
RESULTS = st.tuples(*[st.sampled_from([0, 0, 1, 7, 10**6])] * 3).filter(any)


@given(st.dictionaries(st.tuples(NAMES, NAMES).filter(lambda pair: pair[0] != pair[1]), RESULTS, min_size=1))
def test_any_counts_give_the_optimum(counts):
    estimates = fit(counts)
    centres = {
        e.group: np.mean([o.rating for o in estimates.values() if o.group == e.group]) for e in estimates.values()
    }
    slopes = {name: (centres[e.group] - e.rating) * ELO / PRIOR_SPREAD**2 for name, e in estimates.items()}
    for (one, other), (wins, losses, ties) in counts.items():
        surprise = (
            wins
            + ties / 2
            - (wins + losses + ties) / (1 + 10 ** ((estimates[other].rating - estimates[one].rating) / 400))
        )
        slopes[one] += surprise
        slopes[other] -= surprise
    assert max(map(abs, slopes.values())) < 1e-6 * sum(map(sum, counts.values())) + 1e-4
    assert all(e.low < e.rating < e.high for e in estimates.values())


def test_the_fit_for_thousands_of_models_is_the_same_fit(monkeypatch):
    rng = np.random.default_rng(0)
    pairs = {(f"m{n}", f"m{n + rng.integers(1, 4)}") for n in range(150) for _ in range(2) if not 60 < n < 70}
    counts = {pair: (rng.integers(30), rng.integers(30), rng.integers(1, 5)) for pair in sorted(pairs)}
    dense = fit(counts | {("undefeated", "m1"): (40, 0, 0)})
    monkeypatch.setattr("tiltyard_arena.bradley_terry.MAX_DENSE_MODELS", 0)
    assert len({estimate.group for estimate in dense.values()}) > 1
    for name, estimate in fit(counts | {("undefeated", "m1"): (40, 0, 0)}).items():
        assert estimate[:3] == pytest.approx(dense[name][:3], abs=0.01) and estimate.group == dense[name].group
