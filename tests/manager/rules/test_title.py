"""Promotions, replacements and rollbacks, together with the safety floor, blends and capacity."""

import copy
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.arena import rating
from tests.support.manager import MODEL, PIPELINE, Field
from tiltyard import Stage, Status, events
from tiltyard.actions import Retirement
from tiltyard.errors import PermanentError
from tiltyard.states import MatchResult
from tiltyard_manager.rules.evaluations import gate_result
from tiltyard_manager.rules.stored_models import rated_model
from tiltyard_process.settings import Settings


def after_reigns(*names, **installation):
    field = Field(Settings(**installation))
    for name in names:
        field.deploy(name)
        field.score(name, 0.9)
        field.act(name, "promote")
    return field


def test_a_replacement_takes_the_title_only_once_its_hold_has_cleared():
    field = after_reigns("old", ff_floor=0.5, ff_hold=True)
    field.deploy("unsafe", replaces="old")
    field.score("unsafe", 0.1)
    field.deploy("new", replaces="old")
    field.do_what_is_due()
    assert (field.champion(), field.statuses("old", "unsafe")) == ("old", ["deployed", "inactive"])
    field.score("new", 0.9)
    assert (field.champion(), field.statuses("old")) == ("new", ["inactive"])


def test_each_rollback_goes_one_champion_further_back():
    field = after_reigns("first", "second", "third")
    for expected in ("second", "first"):
        field.act(None, "rollback")
        assert field.champion() == expected
    assert [record.shadow for record in field.records.values()] == [False, True, True]
    with pytest.raises(PermanentError, match="no earlier champion"):
        field.act(None, "rollback")
    with pytest.raises(PermanentError, match="only an admin may let it enter"):
        field.act("third", "enter", by_admin=False)


def test_a_rollback_serves_the_artifact_of_its_reign():
    field = after_reigns("old", "new")
    field.act("old", "redeploy")
    field.report("old", events.ModelQuantized, model=MODEL.model_copy(update={"artifact": "retrained"}))
    for kind, fields in PIPELINE[1:]:
        field.report("old", kind, **fields)
    field.act(None, "rollback")
    assert (field.champion(), field.records["old"].stage) == ("new", Stage.UPLOAD)
    field.start("old")
    assert (field.champion(), field.records["old"].artifact) == ("old", MODEL.artifact)


@pytest.mark.parametrize("interruption", ["promotion", "failure"])
def test_a_waiting_rollback_is_cancelled_by(interruption):
    field = after_reigns("old", "new")
    field.deploy("other")
    field.act("old", "teardown")
    field.act(None, "rollback")
    if interruption == "promotion":
        field.act("other", "promote")
    else:
        field.report("old", events.StageFailed, stage=Stage.UPLOAD, reason="Gone.")
        field.act("old", "redeploy")
    field.start("old")
    assert field.champion() == {"promotion": "other", "failure": "new"}[interruption]
    assert not field.records["new"].shadow


def test_a_rollback_refuses_a_model_that_the_floor_retired():
    field = after_reigns("old", "new", ff_floor=0.5)
    field.score("old", 0.1)
    field.do_what_is_due()
    with pytest.raises(PermanentError, match="The safety floor retired old"):
        field.act(None, "rollback")
    assert not field.step.arenas["main"].is_manual


def test_a_rollback_takes_the_displaced_champion_out_of_its_blends():
    field = after_reigns("old", "bad")
    field.deploy("mixed", "old", "bad")
    field.deploy("alone", "bad")
    field.act(None, "rollback")
    assert field.statuses("mixed", "alone") == ["deployed", "inactive"]


def test_in_manual_mode_a_vacant_title_goes_to_the_last_champion_that_serves():
    field = Field()
    field.deploy("earliest")
    for name in ("former", "holder"):
        field.deploy(name)
        field.act(name, "promote")
    field.set_arena("main", promotion="manual")
    field.act("former", "deactivate", retirement=Retirement(rule="evidence", rivals=["holder"]))
    field.act("holder", "teardown")
    field.do_what_is_due()
    assert (field.champion(), field.statuses("former")) == ("former", ["deployed"])


@pytest.mark.parametrize("action", ["rollback", "promote"])
def test_the_title_is_not_given_to_a_model_under_a_floor_that_was_raised_since(action):
    field = after_reigns("old", "new")
    field.score("old", 0.6)
    field.set_arena("main", ff_floor=0.8)
    with pytest.raises(PermanentError, match="old is under the safety floor"):
        field.act("old", action)


@pytest.mark.parametrize("waits_for", ["its hold", "an admin"])
def test_a_champion_with_a_waiting_replacement_survives_a_redeploy(waits_for):
    field = after_reigns("old", ff_floor=0.5, ff_hold=waits_for == "its hold")
    if waits_for == "an admin":
        field.set_arena("main", promotion="manual")
        field.deploy("bystander")
    field.deploy("new", replaces="old")
    field.act("old", "redeploy", stored=True)
    field.do_what_is_due()
    assert (field.champion(), field.statuses("old")) == (None, ["pending"])
    field.start("old")
    field.do_what_is_due()
    assert (field.champion(), field.records["new"].replaces) == ("old", "old")
    assert field.records["new"].proposed == (waits_for == "an admin")


@pytest.mark.parametrize("asked_before", [False, True])
def test_a_rollback_passes_over_the_champion_that_an_admin_took_down(asked_before):
    field = after_reigns("good", "bad")
    field.act("good", "teardown", by_admin=True)
    field.deploy("stand-in")
    if asked_before:
        field.act(None, "rollback")
    field.act("bad", "deactivate", by_admin=True)
    field.do_what_is_due()
    assert field.champion() == "stand-in"
    field.act(None, "rollback")
    field.start("good")
    assert (field.champion(), field.statuses("bad")) == ("good", ["inactive"])


def test_only_an_admin_lets_a_model_that_was_rolled_back_enter_also_after_a_redeploy():
    field = after_reigns("old", "bad")
    field.act(None, "rollback")
    field.act("bad", "redeploy", by_admin=True)
    with pytest.raises(PermanentError, match="only an admin may let it enter"):
        field.act("bad", "enter", by_admin=False)


@pytest.mark.parametrize("order", [("first", "second"), ("second", "first")])
def test_of_two_replacements_the_later_one_ends_with_the_title(order):
    field = after_reigns("old")
    for name in ("first", "second"):
        field.due(minutes=1)
        field.submit(name, replaces="old")
    for name in order:
        field.start(name)
    assert field.champion() == "second"


def test_a_blend_goes_when_its_members_are_shadows_or_under_the_floor():
    field = after_reigns("old", "bad", ff_floor=0.5)
    field.deploy("unsafe")
    field.deploy("blend", "unsafe", "bad")
    field.act(None, "rollback")
    field.score("unsafe", 0.1)
    field.do_what_is_due()
    assert field.statuses("unsafe", "blend") == ["inactive", "inactive"]


def test_the_stored_model_is_the_one_that_played_most_of_the_battles():
    field = after_reigns("model")
    record = field.records["model"]
    field.act("model", "redeploy")
    field.report("model", events.ModelQuantized, model=MODEL.model_copy(update={"artifact": "retrained"}))
    for run_battles, expected in [(1, MODEL.artifact), (600, "retrained")]:
        record.ratings["people"] = rating(battles=1000, run=2, run_battles=run_battles)
        assert rated_model(record).artifact == expected


def test_a_model_does_not_pass_the_gate_on_the_few_conversations_that_it_answers():
    results = [MatchResult(rival="r", wins=20, losses=20, ties=0, unplayed=unplayed) for unplayed in (5, 160)]
    assert [gate_result(result, 0.01).verdict for result in results] == ["not_worse", "too_few"]


def test_a_shadow_yields_its_place_and_no_arenas_champion_does():
    field = after_reigns("best")
    field.set_arena("support")
    field.deploy("supports-best", arena="support")
    field.deploy("shadow", shadow=True)
    field.do_what_is_due()
    field.submit("new")
    field.records["new"].stage = Stage.DEPLOY
    field.report("new", events.ServiceWaiting, reason="Full.", needs_room=True)
    field.do_what_is_due(minutes=61)
    assert field.statuses("best", "supports-best", "shadow") == ["deployed", "deployed", "torndown"]


def test_an_arenas_floor_is_its_own():
    field = Field()
    field.set_arena("children", ff_floor=0.95)
    for name, arena in [("a", "main"), ("b", "main"), ("c", "children"), ("d", "children")]:
        field.deploy(name, arena=arena)
        field.score(name, 0.99 if name in "ac" else 0.8)
    field.do_what_is_due()  # It crowns, and what was decided before that is dropped.
    field.do_what_is_due()
    assert field.statuses("b", "d") == ["deployed", "inactive"]


@pytest.mark.parametrize(
    ("wins", "losses", "verdict"),
    [
        (0, 29, "too_few"),
        (29, 0, "too_few"),
        (7, 23, "worse"),
        (8, 22, "worse"),
        (9, 21, "not_worse"),
        (30, 0, "not_worse"),
    ],
)
def test_the_gate_is_a_sign_test_of_the_decided_battles(wins, losses, verdict):
    assert gate_result(MatchResult(rival="r", wins=wins, losses=losses, ties=100), 0.01).verdict == verdict


MOVES = [
    *("submit", "submit shadow", "replace", "blend", "start", "start", "fail", "score well", "score badly"),
    *("promote", "promote", "rollback", "rollback", "enter", "deactivate", "teardown", "redeploy"),
    *("manual", "auto", "plan", "apply the plan", "sweep"),
]


def make_move(field, planned, move, name, other):
    arena = field.records[name].arena
    new = f"new-{len(field.records)}"
    match move:
        case "submit" | "submit shadow":
            field.deploy(new, arena=arena, shadow="shadow" in move)
        case "replace":
            field.deploy(new, replaces=name)
        case "blend":
            field.deploy(new, *{name: None, other: None})
        case "start":
            field.start(name)
        case "fail":
            field.report(name, events.StageFailed, stage=field.records[name].stage or Stage.SERVE, reason="No.")
        case "score well" | "score badly":
            field.score(name, 0.9 if "well" in move else 0.1)
        case "rollback":
            field.act(None, "rollback", arena=arena)
        case "manual" | "auto":
            field.set_arena(arena, promotion=move)
        case "plan":
            planned[:] = field.due(minutes=11)
        case "apply the plan":
            for request in planned:
                with suppress(PermanentError):
                    field.apply(request)
        case "sweep":
            make_move(field, field.due(minutes=11), "apply the plan", name, other)
        case _:
            field.act(name, move)


@settings(max_examples=300)
@given(
    st.booleans(),
    st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 9), st.integers(0, 9)), min_size=10, max_size=40),
)
def test_whatever_happens_each_arena_has_at_most_one_champion_that_people_may_meet(holds, moves):
    field = after_reigns("a", "b", ff_floor=0.5, ff_hold=holds)
    field.set_arena("other")
    field.deploy("c", arena="other")
    planned = []
    for move, first, second in moves:
        names = list(field.records)
        before = copy.deepcopy((field.records, field.step.arenas))
        try:
            make_move(field, planned, move, names[first % len(names)], names[second % len(names)])
        except PermanentError:
            assert (field.records, field.step.arenas) == before, "a refusal changes nothing"
        for name, arena in field.step.arenas.items():
            records = field.step.records_in(name).values()
            champions = [record for record in records if record.champion]
            assert len(champions) <= 1
            for champion in champions:
                assert (champion.status, champion.shadow, champion.proposed) == (Status.DEPLOYED, False, False)
                assert champion.submission_id == arena.former_champions[0]
                assert champion.submission_id == [p.submission_id for at, p in field.step.promotions if at == name][-1]
            assert arena.is_manual or not any(record.proposed for record in records)
            if arena.rollback:
                assert field.records[arena.rollback.to].status in (Status.PENDING, Status.DEPLOYED)
