from hypothesis import given
from hypothesis import strategies as st

from tests.support.arena import rating
from tests.support.rater import counted, vote
from tiltyard_rater.ratings import compute_ratings, has_changed, is_urgent

VOTES = st.lists(
    st.builds(
        vote, st.sampled_from("ac"), st.just("b"), st.sampled_from(["a", "b", "tie"]), st.sampled_from([None, "x", "y"])
    ),
    max_size=40,
)


@given(VOTES, st.randoms())
def test_the_same_votes_in_another_order_give_the_same_ratings(votes, rng):
    assert compute_ratings(counted(votes), {}) == compute_ratings(counted(rng.sample(votes, len(votes))), {})


def test_a_rating_spans_runs_and_evidence_does_not():
    pairs = counted([vote("a", "b", "b")] * 9 + [vote("a", "b", "a", run=2), vote("a", "b", "tie", run=2)])
    a, b = compute_ratings(pairs, {}).values()
    assert (a.battles, a.wins, a.ties, a.run, a.run_battles, a.mean_reply_length) == (11, 1, 1, 2, 2, 10)
    assert a.rivals["b"].model_dump(exclude={"position"}, exclude_defaults=True) == {
        "run": 2,
        "rival_run": 1,
        "battles": 2,
        "wins": 1,
        "losses": 0,
    }
    assert (b.run_battles, b.mean_reply_length) == (11, 30)
    assert compute_ratings(pairs, {"a": 1})["a"].rivals == {}, "counts that have been announced are not sent again"


def test_ratings_are_announced_sparingly():
    old = rating(battles=1000, run_battles=1000)
    assert not has_changed(rating(1000.3, battles=1000, run_battles=1000), old)
    one_more, many_more = (rating(battles=count, run_battles=count) for count in (1001, 1020))
    assert (has_changed(one_more, old), is_urgent(one_more, old), is_urgent(many_more, old)) == (True, False, True)
