"""Who is retired, among all of an arena's models."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.lazy import TWICE_AS_OFTEN, play_duel
from benchmarks.simulation import simulate
from tests.support.arena import field, policy, rating
from tests.support.manager import START, Field, Story
from tiltyard import Action, Status, events
from tiltyard.actions import Retirement, read_action
from tiltyard_arena.standings import standings_of
from tiltyard_manager.rules import actions, ratings
from tiltyard_manager.rules.retirement import by_votes
from tiltyard_process.settings import Settings


def retired(standings):
    return {decision.name: decision.rule for decision in by_votes(standings)}


@pytest.mark.parametrize(
    ("wins", "losses", "grounds"),
    [
        (55, 21, "a beat it by 55 wins to 21 in people's votes, an e-value of 738"),
        (4990, 5010, "it has only 5,010 wins to 4,990 against a in people's votes, an e-value of 495"),
    ],
)
def test_the_reason_gives_the_rule_the_rival_and_the_counts_in_one_sentence(wins, losses, grounds):
    [decision] = by_votes(field({"a": 1080, "b": 920}, [("a", "b", wins, losses)]))
    assert (
        decision.reason == f"Retired on evidence: {grounds} where 100 is enough to show that it is not 15 Elo better."
    )


def test_a_model_goes_only_when_as_many_beat_it_as_are_kept():
    ratings, beaten_once = {"a": 1100, "b": 1000, "c": 900}, [("a", "b", 90, 10), ("a", "c", 90, 10)]
    assert retired(field(ratings, beaten_once, policy(keep_best=2))) == {}
    assert retired(field(ratings, [*beaten_once, ("b", "c", 90, 10)], policy(keep_best=2))) == {"c": "evidence"}


def test_at_the_budget_the_challenger_goes_even_with_a_small_lead():
    assert retired(field({"a": 995, "b": 1005}, [("b", "a", 51, 49)], policy(battle_budget=100))) == {"b": "budget"}


def test_models_that_never_met_do_not_retire_each_other():
    assert retired(field({"a": 1200, "b": 800}, [], policy(battle_budget=1))) == {}


def test_a_proposed_model_is_not_retired_by_another_challenger():
    results = [("b", "a", 90, 10), ("c", "b", 90, 10)]
    assert retired(field({"a": 800, "b": 1000, "c": 1200}, results, b={"proposed_at": START})) == {}


@pytest.mark.parametrize(("score", "expected"), [(0.6, Status.INACTIVE), (0.79, Status.DEPLOYED)])
def test_only_the_floor_retires_a_pinned_or_last_model_and_only_when_sure(score, expected):
    arena = Field(Settings(ff_floor=0.8))
    arena.deploy("a")
    arena.act("a", Action.PIN)
    arena.score("a", score)
    arena.do_what_is_due()
    assert arena.statuses("a") == [expected]


def test_a_rival_under_the_floor_retires_nobody():
    arena = Field(Settings(ff_floor=0.8, ff_hold=False)).with_champion("unsafe", "other")
    arena.votes("unsafe", "other", 90, 10)
    arena.score("unsafe", 0.01)
    arena.do_what_is_due()
    assert arena.statuses("unsafe", "other") == [Status.INACTIVE, Status.DEPLOYED]


PAIRS = list(combinations("abcde", 2))


@given(
    st.lists(st.sampled_from([(200, 0), (0, 200), (100, 100), (0, 0)]), min_size=10, max_size=10),
    st.sets(st.sampled_from("abcde")),
    st.integers(1, 4),
    st.sampled_from([0, 15]),
    st.permutations(range(998, 1003)),
)
def test_whatever_the_votes_the_champion_the_pinned_and_the_kept_stay(scores, pinned, keep_best, margin, ratings):
    results = [(*pair, *score) for pair, score in zip(PAIRS, scores, strict=True)]
    rules = policy(keep_best=keep_best, battle_budget=200, margin=margin)
    traits = {name: {"pinned": True} for name in pinned}
    gone = retired(field(dict(zip("abcde", ratings, strict=True)), results, rules, **traits))
    assert not {"a", *pinned} & set(gone) and len(gone) <= 5 - keep_best


@pytest.mark.slow
def test_the_real_matchmaker_and_policy_keep_the_best_two():
    for seed in range(3):
        played = simulate([0, 100, 200, 300], np.random.default_rng(seed), policy(keep_best=2))
        assert sorted(played.live) == ["m2", "m3"]


def test_lazy_battles_retire_a_challenger_that_is_regenerated_twice_as_often_within_its_share():
    arenas = [play_duel(0, TWICE_AS_OFTEN, np.random.default_rng(seed)) for seed in range(20)]
    assert all(list(arena.retired) == ["challenger"] for arena in arenas)
    assert all(arena.by_challengers <= 0.1 * arena.chats + 12 for arena in arenas)


def two_deployed():
    story = Story().reach(Status.DEPLOYED)
    story.step.records["b_v1"] = story.record.model_copy(update={"submission_id": "b_v1"}, deep=True)
    return story, story.step.records["b_v1"]


@pytest.mark.parametrize("meanwhile", ["nothing", "paused", "pinned", "the rival left"])
def test_a_retirement_whose_grounds_have_gone_is_dropped(meanwhile):
    story, rival = two_deployed()
    story.step.arenas["main"].paused, story.record.pinned = meanwhile == "paused", meanwhile == "pinned"
    rival.status = Status.INACTIVE if meanwhile == "the rival left" else Status.DEPLOYED
    grounds = Retirement(rule="evidence", rivals=["b_v1"])
    actions.act(
        story.step,
        read_action(request_id="r", action=Action.DEACTIVATE, submission_id="a_v1", retirement=grounds),
    )
    assert story.record.status is (Status.INACTIVE if meanwhile == "nothing" else Status.DEPLOYED)


def test_a_redeploy_of_either_side_starts_the_evidence_afresh_and_a_stale_rating_is_ignored():
    story, rival = two_deployed()
    lost = rating(900, position=5, rivals={"b_v1": {"run": 1, "rival_run": 1, "battles": 99, "wins": 0, "losses": 99}})
    for figures in (lost, rating(1200, position=4)):
        ratings.apply_rating(
            story.step, story.record, events.Rated(submission_id="a_v1", kind="people", rating=figures)
        )
    assert story.record.ratings["people"].rating == 900
    for story.record.run, rival.run, kind, expected in [
        (1, 1, "people", 1),
        (1, 1, "judge", 0),
        (2, 1, "people", 0),
        (1, 2, "people", 0),
    ]:
        assert len(retired(standings_of(story.step.records.values(), policy(retire_on=kind)))) == expected
