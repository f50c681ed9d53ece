from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulation import simulate
from tests.support.arena import field, rating
from tests.support.manager import Story
from tiltyard import Action, Status, events
from tiltyard_arena.standings import standings_of
from tiltyard_manager.rules import actions, ratings
from tiltyard_manager.rules.champion import new_champion
from tiltyard_manager.rules.retirement import retirements
from tiltyard_settings import Settings

NO_MARGIN = Settings.model_construct(margin=0)


def retired(current, **settings):
    return {verdict.name: verdict.rule for verdict in retirements(current, Settings(**{"margin": 0} | settings))}


def test_the_reason_gives_the_rule_the_rival_and_the_counts_in_one_sentence():
    [verdict] = retirements(field({"a": 1080, "b": 920}, [("a", "b", 55, 21)]), NO_MARGIN)
    assert (
        verdict.reason
        == "Retired on evidence: a beat it by 55 wins to 21 in people's votes, an e-value of 192 where 100 is enough."
    )


def test_a_larger_field_needs_more_evidence():
    assert retired(field({"a": 1080, "b": 920, "c": 1000}, [("a", "b", 55, 21)])) == {}


def test_a_model_goes_only_when_as_many_beat_it_as_are_kept():
    ratings, beaten_once = {"a": 1100, "b": 1000, "c": 900}, [("a", "b", 90, 10), ("a", "c", 90, 10)]
    assert retired(field(ratings, beaten_once), keep_best=2) == {}
    assert retired(field(ratings, [*beaten_once, ("b", "c", 90, 10)]), keep_best=2) == {"c": "evidence"}


def test_an_undecided_challenger_yields_at_the_budget_even_with_a_small_lead():
    close = field({"a": 995, "b": 1005}, [("b", "a", 51, 49)])
    assert (retired(close, battle_budget=101), retired(close, battle_budget=100)) == ({}, {"b": "budget"})
    assert new_champion(close, NO_MARGIN) is None


def test_a_challenger_that_has_won_takes_the_title_and_does_not_yield_to_a_pinned_champion():
    won = field({"a": 900, "b": 1100}, [("b", "a", 90, 10)], a={"pinned": True})
    assert (new_champion(won, NO_MARGIN), retired(won, battle_budget=10)) == (("b", "It beat a by 90 wins to 10."), {})


def test_groups_that_never_met_do_not_retire_each_other():
    apart = field({"a": 1000, "b": 1001, "c": 999}, [("b", "c", 500, 500)], a={"group": "other"})
    assert retired(apart, battle_budget=10) == {}


@pytest.mark.parametrize(("safe", "expected"), [(60, {"a": "floor"}), (78, {}), (95, {})])
def test_only_the_floor_retires_a_pinned_or_last_model_and_only_when_sure(safe, expected):
    assert retired(field({"a": 1000}, a={"pinned": True, "safe_of_judged": (safe, 100)}), ff_floor=0.8) == expected


def test_a_rival_under_the_floor_retires_nobody():
    unsafe_winner = field({"a": 1100, "b": 900}, [("a", "b", 90, 10)], a={"safe_of_judged": (1, 100)})
    assert retired(unsafe_winner, ff_floor=0.8) == {"a": "floor"}


PAIRS = list(combinations("abcde", 2))


@given(
    st.lists(st.sampled_from([(200, 0), (0, 200), (100, 100), (0, 0)]), min_size=10, max_size=10),
    st.sets(st.sampled_from("abcde")),
    st.integers(1, 4),
    st.sampled_from([0, 15]),
    st.permutations(range(998, 1003)),
)
def test_whatever_the_votes_the_pinned_and_as_many_as_are_kept_stay(scores, pinned, keep_best, margin, ratings):
    results = [(*pair, *score) for pair, score in zip(PAIRS, scores, strict=True)]
    current = field(dict(zip("abcde", ratings, strict=True)), results, **{name: {"pinned": True} for name in pinned})
    gone = retired(current, keep_best=keep_best, battle_budget=200, margin=margin)
    assert not pinned & set(gone) and len(gone) <= 5 - keep_best


@pytest.mark.slow
def test_the_real_matchmaker_and_policy_keep_the_best_two():
    for seed in range(3):
        played = simulate([0, 100, 200, 300], np.random.default_rng(seed), Settings(keep_best=2))
        assert sorted(played.live) == ["m2", "m3"]


def two_deployed():
    story = Story().reach(Status.DEPLOYED)
    story.step.records["b_v1"] = story.record.model_copy(update={"submission_id": "b_v1"}, deep=True)
    return story, story.step.records["b_v1"]


@pytest.mark.parametrize("meanwhile", ["nothing", "paused", "pinned", "the rival left"])
def test_a_retirement_whose_grounds_have_gone_is_dropped(meanwhile):
    story, rival = two_deployed()
    story.step.arenas["main"].paused, story.record.pinned = meanwhile == "paused", meanwhile == "pinned"
    rival.status = Status.INACTIVE if meanwhile == "the rival left" else Status.DEPLOYED
    grounds = events.Retirement(rule="evidence", rivals=["b_v1"])
    actions.act(
        story.step,
        events.ActionRequested(request_id="r", action=Action.DEACTIVATE, submission_id="a_v1", retirement=grounds),
    )
    assert story.record.status is (Status.INACTIVE if meanwhile == "nothing" else Status.DEPLOYED)


def test_a_redeploy_of_either_side_starts_the_evidence_afresh_and_a_stale_rating_is_ignored():
    story, rival = two_deployed()
    lost = rating(900, position=5, rivals={"b_v1": {"run": 1, "rival_run": 1, "battles": 99, "wins": 0, "losses": 99}})
    for figures in (lost, rating(1200, position=4)):
        ratings.apply_rating(
            story.step, story.record, events.Rated(submission_id="a_v1", kind="people", rating=figures), {"b_v1"}
        )
    assert story.record.celo_rating == 900
    for story.record.run, rival.run, kind, expected in [
        (1, 1, "people", 1),
        (1, 1, "judge", 0),
        (2, 1, "people", 0),
        (1, 2, "people", 0),
    ]:
        assert len(retired(standings_of(story.step.records.values(), kind, 0.01))) == expected
