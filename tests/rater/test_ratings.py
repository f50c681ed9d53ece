import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.ratings import PUBLISHED, coverage
from tests.support.arena import rating
from tiltyard.events import BattleSide, BattleVoted
from tiltyard_cli.files.votes import read_votes
from tiltyard_rater.bradley_terry import ELO, PRIOR_SPREAD, fit
from tiltyard_rater.pair_counts import UNIT, PairCount, VoterCount, count_vote, pair_of
from tiltyard_rater.ratings import compute_ratings, has_changed, is_urgent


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
    assert 0.93 <= coverage(np.random.default_rng(0), 300, 6, 2000, tie_rate) <= 0.97


NAMES = st.sampled_from("abcdef")
RESULTS = st.tuples(*[st.sampled_from([0, 0, 1, 7, 10**6])] * 3).filter(any)


@given(st.dictionaries(st.tuples(NAMES, NAMES).filter(lambda pair: pair[0] != pair[1]), RESULTS, min_size=1))
def test_any_counts_give_the_optimum(counts):
    estimates = fit(counts)
    slopes = {name: (1000 - e.rating) * ELO / PRIOR_SPREAD**2 for name, e in estimates.items()}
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


def vote(a, b, winner, voter=None, run=1):
    sides = {
        "a": BattleSide(submission_id=a, run=run, reply_length=10),
        "b": BattleSide(submission_id=b, run=1, reply_length=30),
    }
    return BattleVoted(battle_id="x", winner=winner, voter=voter, **sides)


def counted(votes, cap=3):
    pairs, voters = {}, {}
    for one in votes:
        voter = voters.setdefault((pair_of(one), one.voter), VoterCount(cap)) if one.voter else VoterCount(cap)
        count_vote(one, pairs.setdefault(pair_of(one), PairCount(position=1)), voter)
    return pairs


VOTES = st.lists(
    st.builds(
        vote, st.sampled_from("ac"), st.just("b"), st.sampled_from(["a", "b", "tie"]), st.sampled_from([None, "x", "y"])
    ),
    max_size=40,
)


@given(VOTES, st.randoms())
def test_the_same_votes_in_another_order_give_the_same_ratings(votes, chance):
    assert compute_ratings(counted(votes), {}) == compute_ratings(counted(chance.sample(votes, len(votes))), {})


def test_a_voter_past_the_cap_is_scaled_down_and_others_are_not():
    votes = [vote("a", "b", "a", "spammer")] * 90 + [vote("b", "a", "a", "spammer")] * 10 + [vote("a", "b", "b")] * 30
    [pair] = counted(votes, cap=20).values()
    assert (pair.wins, pair.losses, pair.weighed_wins, pair.weighed_losses) == (90, 40, 18 * UNIT, 32 * UNIT)


def test_a_rating_spans_runs_and_evidence_does_not():
    pairs = counted([vote("a", "b", "b")] * 9 + [vote("a", "b", "a", run=2), vote("a", "b", "tie", run=2)])
    a, b = compute_ratings(pairs, {}).values()
    assert (a.battles, a.wins, a.ties, a.run, a.run_battles, a.mean_reply_length) == (11, 1, 1, 2, 2, 10)
    assert a.rivals["b"].model_dump() == {"run": 2, "rival_run": 1, "battles": 2, "wins": 1, "losses": 0}
    assert (b.run_battles, b.mean_reply_length) == (11, 30)
    assert compute_ratings(pairs, {"a": 1})["a"].rivals == {}, "counts that have been announced are not sent again"


def test_ratings_are_announced_sparingly():
    old = rating(battles=1000, run_battles=1000)
    assert not has_changed(rating(1000.3, battles=1000, run_battles=1000), old)
    one_more, many_more = (rating(battles=count, run_battles=count) for count in (1001, 1020))
    assert (has_changed(one_more, old), is_urgent(one_more, old), is_urgent(many_more, old)) == (True, False, True)


def test_the_fit_for_thousands_of_models_is_the_same_fit(monkeypatch):
    chance = np.random.default_rng(0)
    pairs = {(f"m{n}", f"m{n + chance.integers(1, 4)}") for n in range(150) for _ in range(2) if not 60 < n < 70}
    counts = {pair: (chance.integers(30), chance.integers(30), chance.integers(1, 5)) for pair in sorted(pairs)}
    dense = fit(counts | {("undefeated", "m1"): (40, 0, 0)})
    monkeypatch.setattr("tiltyard_rater.bradley_terry.MOST_DENSE", 0)
    assert len({estimate.group for estimate in dense.values()}) > 1
    for name, estimate in fit(counts | {("undefeated", "m1"): (40, 0, 0)}).items():
        assert estimate[:3] == pytest.approx(dense[name][:3], abs=0.01) and estimate.group == dense[name].group
