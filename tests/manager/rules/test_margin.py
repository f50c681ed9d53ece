"""The margin rule, and what undelivered replies do to any rule."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from benchmarks.lazy import TWICE_AS_OFTEN, play_duel
from tests.support.arena import field, rating
from tests.support.manager import Field
from tiltyard_arena.evidence import log_e_value
from tiltyard_arena.forecast import Lead
from tiltyard_manager.rules.champion import new_champion
from tiltyard_manager.rules.retirement import retirements
from tiltyard_settings import Settings


def retired(current, **settings):
    return {verdict.name: verdict.rule for verdict in retirements(current, Settings(**settings))}


@pytest.mark.parametrize("margin", [0, 15, 200])
@pytest.mark.parametrize("votes", [1, 30, 500])
def test_under_the_null_the_e_value_is_one_on_average(margin, votes):
    chances = binom.pmf(np.arange(votes + 1), votes, 1 / (1 + 10 ** (margin / 400)))
    e_values = [math.exp(log_e_value(wins, votes - wins, margin)) for wins in range(votes + 1)]
    assert chances @ e_values == pytest.approx(1)


def test_a_close_sibling_is_retired_once_it_is_surely_not_much_better():
    close = field({"a": 1005, "b": 995}, [("a", "b", 1550, 1450)])
    [verdict] = retirements(close, Settings())
    assert verdict.name == "b" and verdict.reason.endswith("where 100 is enough to show that it is not 15 Elo better.")
    assert retired(close, margin=0) == {}


def test_one_capped_voter_retires_nobody():
    assert retired(field({"a": 1300, "b": 700}, [("a", "b", 20, 0)])) == {}


def test_a_rival_must_be_rated_higher_and_lead_in_their_own_votes():
    assert retired(field({"a": 1001, "b": 999}, [("a", "b", 4900, 5000)])) == {}
    assert retired(field({"a": 999, "b": 1001}, [("a", "b", 5000, 4900)])) == {}


def test_at_the_budget_of_their_pair_the_one_that_is_behind_goes():
    close = field({"a": 1001, "b": 999, "c": 1000}, [("a", "b", 51, 49), ("c", "b", 40, 40)])
    assert (retired(close, battle_budget=101), retired(close, battle_budget=100)) == ({}, {"b": "budget"})


@pytest.mark.parametrize(("wins", "losses", "outlasted"), [(1049, 950, False), (1050, 950, True)])
def test_nobody_outlasts_the_champion_before_two_thousand_votes(wins, losses, outlasted):
    current = field({"a": 991, "b": 1009}, [("b", "a", wins, losses)])
    assert (new_champion(current, Settings()) is not None, "a" in retired(current)) == (outlasted, outlasted)


@pytest.mark.parametrize("margin", [0, 15])
@pytest.mark.parametrize(("gap", "decides"), [(0.019, True), (0.02, False)])
def test_a_model_that_delivers_less_takes_no_title_and_retires_nobody(margin, gap, decides):
    challenging = field({"a": 800, "b": 1200}, [("b", "a", 90, 10)], undelivered={"b": gap})
    assert (new_champion(challenging, Settings(margin=margin)) is not None) == decides
    among_challengers = field({"c": 1000, "a": 1200, "b": 800}, [("a", "b", 90, 10)], undelivered={"a": gap})
    assert bool(retired(among_challengers, margin=margin)) == decides


@pytest.mark.parametrize(("wins", "losses", "expected"), [(5500, 4500, {}), (900, 100, {"b": "evidence"})])
def test_a_champion_that_delivers_less_retires_only_a_rival_that_its_failures_cannot_explain(wins, losses, expected):
    assert retired(field({"a": 1100, "b": 900}, [("a", "b", wins, losses)], undelivered={"a": 0.1})) == expected


def outlasted_champion(**installation):
    arena = Field(Settings(**installation))
    for name in ("holder", "rival"):
        arena.deploy(name)
    arena.do_what_is_due()
    pair = {"run": 1, "rival_run": 1, "battles": 3000, "wins": 1550, "losses": 1450}
    arena.records["holder"].ratings["people"] = rating(994)
    arena.records["rival"].ratings["people"] = rating(1006, rivals={"holder": pair})
    return arena


@pytest.mark.parametrize("obstacle", [None, "manual", "pause", "pin", "dry run"])
def test_the_title_goes_to_the_rival_that_retires_its_holder(obstacle):
    arena = outlasted_champion(retirement_dry_run=obstacle == "dry run")
    if obstacle == "manual":
        arena.set_arena("main", promotion="manual")
    elif obstacle in ("pause", "pin"):
        arena.act("holder", {"pause": "pause_retirement", "pin": "pin"}[obstacle])
    for _ in range(2):
        arena.do_what_is_due()
    expected = ("holder", ["deployed"]) if obstacle else ("rival", ["inactive"])
    assert (arena.champion(), arena.statuses("holder")) == expected
    assert arena.records["rival"].proposed == (obstacle == "manual")


def test_promoting_a_model_that_is_outlasted_makes_the_arena_manual():
    arena = outlasted_champion()
    arena.act("holder", "promote")
    assert arena.step.arenas["main"].is_manual


@given(st.integers(0, 3000), st.integers(1, 200), st.booleans(), st.sampled_from([0, 15]))
def test_the_forecast_agrees_with_the_policy(losses, lead_by, over_champion, margin):
    ratings = {"behind": 990, "ahead": 1010} if over_champion else {"ahead": 1010, "behind": 990}
    current = field(ratings, [("ahead", "behind", losses + lead_by, losses)])
    settings = Settings.model_construct(margin=margin, battle_budget=5000)
    ahead, behind = sorted(current.contenders, key=lambda contender: contender.name)
    lead = Lead(current.results(ahead, behind), over_champion, current, settings)
    acts = bool(new_champion(current, settings) or list(retirements(current, settings)))
    assert lead.is_decided == acts == (lead.battles_left() == 0)


def test_lazy_battles_retire_a_challenger_that_is_regenerated_twice_as_often_within_its_share():
    arenas = [play_duel(0, TWICE_AS_OFTEN, np.random.default_rng(seed)) for seed in range(20)]
    assert all(list(arena.retired) == ["challenger"] for arena in arenas)
    assert all(arena.by_challengers <= 0.1 * arena.chats + 12 for arena in arenas)
