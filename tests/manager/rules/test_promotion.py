"""How votes pass the title: the proposal, its delay, what overturns it, and who follows a champion that leaves."""

import pytest

from tests.support.manager import Field
from tiltyard import Action, Status, events
from tiltyard.ratings import Turns
from tiltyard_process.settings import Settings

NEVER_ANSWERS = Turns(drawn=20, undelivered=20), Turns(drawn=20)
DRIVES_AWAY = (
    Turns(drawn=200, regenerated=20, went_on=110, settled=180, ended=70),
    Turns(drawn=200, regenerated=50, went_on=140, settled=150, ended=10),
)


def with_a_winner(**settings):
    arena = Field(Settings(**settings)).with_champion("holder", "rival")
    arena.votes("rival", "holder", 90, 10)
    arena.do_what_is_due()
    assert arena.records["rival"].proposed
    return arena


def displaced():
    arena = with_a_winner()
    for minutes in (60, 0):
        arena.do_what_is_due(minutes)
    assert (arena.champion(), arena.statuses("holder")) == ("rival", [Status.INACTIVE])
    return arena


def fail(arena, name):
    arena.report(name, events.HealthChanged, state="failing", reason="It answered 500.", change=1)


def test_a_winner_is_proposed_and_takes_the_title_an_hour_later():
    arena = with_a_winner()
    arena.do_what_is_due(minutes=59)
    assert (arena.champion(), arena.statuses("holder")) == ("holder", [Status.DEPLOYED])
    arena.do_what_is_due(minutes=1)
    assert (arena.champion(), arena.records["rival"].proposed) == ("rival", False)


def test_an_arenas_own_delay_applies_to_a_proposal_that_is_waiting():
    arena = with_a_winner()
    arena.do_what_is_due(minutes=10)
    arena.set_arena("main", promotion_delay=600)
    arena.do_what_is_due()
    assert arena.champion() == "rival"


@pytest.mark.parametrize("overturned_by", ["pause", "manual", "voided votes", "health", "hold", "endings", "failures"])
def test_what_overturns_a_proposal_during_its_delay(overturned_by):
    arena = with_a_winner()
    match overturned_by:
        case "pause":
            arena.act(None, "pause_retirement")
        case "manual":
            arena.set_arena("main", promotion="manual")
        case "voided votes":
            arena.votes("rival", "holder", 3, 0)
        case "health":
            fail(arena, "rival")
        case "hold":
            arena.score("holder", 0.99)
            arena.set_arena("main", ff_floor=0.5)
        case "endings":
            arena.votes("rival", "holder", 90, 10, turns=DRIVES_AWAY)
        case "failures":
            arena.votes("rival", "holder", 90, 10, turns=NEVER_ANSWERS)
    for _ in range(3):
        arena.do_what_is_due(minutes=60)
    assert (arena.champion(), arena.statuses("holder")) == ("holder", [Status.DEPLOYED])


def test_a_winner_that_recovers_waits_the_whole_delay_again():
    arena = with_a_winner()
    fail(arena, "rival")
    arena.do_what_is_due(minutes=59)
    arena.report("rival", events.HealthChanged, state="healthy", reason="", change=2)
    for minutes in (0, 59):
        arena.do_what_is_due(minutes)
    assert arena.champion() == "holder"


def test_the_evidence_needed_does_not_fall_as_rivals_leave():
    arena = Field().with_champion("holder", "rival", *"abcdefgh")
    for name in "abcdefgh":
        arena.act(name, Action.DEACTIVATE)
    arena.votes("rival", "holder", 55, 21)
    arena.do_what_is_due()
    assert not arena.records["rival"].proposed
    arena.deploy("later")
    arena.votes("later", "holder", 60, 21)
    arena.do_what_is_due()
    assert arena.records["later"].proposed


def test_a_displaced_champion_serves_for_a_day():
    arena = displaced()
    arena.do_what_is_due(minutes=24 * 60 - 1)
    assert arena.records["holder"].serving
    arena.do_what_is_due(minutes=1)
    assert arena.statuses("holder") == [Status.TORNDOWN]


@pytest.mark.parametrize("stopped_by", ["its owner", "the floor"])
def test_a_stand_in_that_is_stopped_is_no_heir_and_goes_in_the_usual_time(stopped_by):
    arena = displaced()
    if stopped_by == "its owner":
        arena.act("holder", Action.DEACTIVATE, by_admin=False)
    else:
        arena.score("holder", 0.01)
        arena.score("rival", 0.99)
        arena.set_arena("main", ff_floor=0.5)
    for minutes in (0, 10):
        arena.do_what_is_due(minutes)
    assert arena.statuses("holder") == [Status.TORNDOWN]


@pytest.mark.parametrize("fate", ["leaves", "fails"])
def test_the_last_champion_comes_before_a_newcomer_when_its_successor(fate):
    arena = displaced()
    arena.deploy("newcomer")
    if fate == "leaves":
        arena.act("rival", Action.DEACTIVATE)
    else:
        fail(arena, "rival")
    arena.do_what_is_due(minutes=6)
    assert (arena.champion(), arena.statuses("holder")) == ("holder", [Status.DEPLOYED])


def test_a_champion_that_is_redeployed_keeps_its_title():
    arena = Field().with_champion("holder", "unrated")
    arena.act("holder", Action.REDEPLOY)
    arena.do_what_is_due(minutes=30)
    assert arena.champion() is None
    arena.start("holder")
    arena.do_what_is_due()
    assert arena.champion() == "holder"


@pytest.mark.parametrize("turns", [NEVER_ANSWERS, DRIVES_AWAY])
@pytest.mark.parametrize("others", [[], ["unrated"]])
def test_a_vacant_title_never_goes_to_a_model_whose_conduct_is_shown_worse(turns, others):
    arena = Field().with_champion("holder", "bad", *others)
    arena.votes("bad", "holder", 16, 0, turns=turns)
    arena.act("holder", Action.DEACTIVATE)
    arena.votes("bad", "holder", 17, 0, turns=turns)  # A late vote, after the rival has left.
    arena.do_what_is_due()
    assert arena.champion() == next(iter(others), None)


def test_promoting_a_model_that_the_votes_would_displace_makes_the_arena_manual():
    arena = with_a_winner()
    arena.act("holder", Action.PROMOTE)
    assert arena.step.arenas["main"].is_manual


def test_promoting_the_champion_stops_a_proposal_whatever_has_entered_since():
    arena = Field().with_champion("holder", "rival")
    arena.votes("rival", "holder", 55, 21)
    arena.do_what_is_due()
    for name in "abcdefgh":
        arena.deploy(name)
    arena.act("holder", Action.PROMOTE)
    arena.do_what_is_due(minutes=60)
    assert arena.champion() == "holder"


def test_a_promotion_against_a_mere_lead_leaves_the_arena_automatic():
    arena = Field().with_champion("holder", "rival")
    arena.votes("holder", "rival", 1055, 945)
    arena.act("rival", Action.PROMOTE)
    assert not arena.step.arenas["main"].is_manual


@pytest.mark.parametrize("rival", ["never answers", "is not approved"])
def test_a_failing_champion_is_kept_while_its_only_rival(rival):
    arena = Field().with_champion("holder", "rival")
    if rival == "never answers":
        arena.votes("rival", "holder", 0, 0, turns=NEVER_ANSWERS)
    else:
        arena.set_arena("main", promotion="manual")
    fail(arena, "holder")
    arena.report("holder", events.HealthChanged, state="overdue", reason="It answered 500.", change=2)
    for _ in range(2):
        arena.do_what_is_due(minutes=60)
    assert arena.champion() == "holder"


def test_one_hang_up_does_not_put_a_former_champion_behind_a_newcomer():
    arena = displaced()
    arena.votes("holder", "rival", 10, 90, turns=(Turns(drawn=40, undelivered=1), Turns(drawn=40)))
    arena.deploy("newcomer")
    arena.act("rival", Action.DEACTIVATE)
    arena.do_what_is_due()
    assert arena.champion() == "holder"


def test_a_displaced_blend_whose_last_member_the_floor_has_retired_is_no_heir():
    arena = Field(Settings(ff_floor=0.5, ff_hold=False)).with_champion("member", "rival", "other")
    arena.deploy("blend", "member", "member")
    for name in ("blend", "rival"):
        arena.act(name, Action.PROMOTE)
    arena.score("member", 0.01)
    arena.do_what_is_due()
    arena.act("rival", Action.DEACTIVATE)
    arena.do_what_is_due()
    assert arena.champion() == "other"


def test_a_winner_does_not_yield_its_place_during_its_delay_but_one_that_is_out_of_the_draw_does():
    def evicted(arena):
        arena.submit("waiting")
        arena.report(
            "waiting",
            events.ModelQuantized,
            model=arena.records["holder"].model_facts.model_copy(update={"artifact": "other"}),
        )
        arena.report("waiting", events.ServiceWaiting, reason="No room.", needs_room=True)
        arena.records["rival"].engine = "its-own"
        return [request.submission_id for request in arena.due(minutes=30, voting=["main"]) if request.room_for]

    assert evicted(with_a_winner(challenger_timeout=0, challenger_battles=0)) == []
    failing = Field(Settings(challenger_timeout=0)).with_champion("holder", "rival")
    failing.votes("rival", "holder", 1, 0, turns=NEVER_ANSWERS)
    assert evicted(failing) == ["rival"]


def test_the_votes_of_a_judge_that_had_not_qualified_decide_nothing():
    arena = Field(Settings(retire_on="judge")).with_champion("holder", "rival")
    arena.votes("holder", "rival", 90, 10, kind="judge")
    arena.do_what_is_due()
    assert arena.statuses("rival") == [Status.DEPLOYED]
    arena.votes("holder", "rival", 180, 20, kind="judge", qualified_wins=90, qualified_losses=10)
    arena.do_what_is_due()
    assert arena.statuses("rival") == [Status.INACTIVE]
