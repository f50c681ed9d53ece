import pytest

from tests.support.manager import PIPELINE, START, Field
from tiltyard import Action, FunctionSubmission
from tiltyard.errors import PermanentError
from tiltyard.submissions import TrainedReward
from tiltyard.training import Retraining
from tiltyard_gateway.arena.retrainings import challenger_request, champion_to_retrain
from tiltyard_gateway.errors import Conflict
from tiltyard_gateway.submissions.live_models import LiveModels
from tiltyard_manager.rules import admission
from tiltyard_process.settings import Settings

TRAINED = TrainedReward(artifact=f"reward-{'a' * 24}", arena="main", base="a/b", pairs=80, since=START, until=START)
RETRAINING = Retraining(id="1", arena="main", champion="b", requested_by="ann", requested=START)


def arena_of(field):
    return LiveModels(field.records, field.step.installation, field.step.arenas).arena("main")


def with_champions(*names, settings=None, **fields):
    field = Field(settings)
    for name in names:
        field.deploy(name, **fields)
        field.score(name, 0.99)
        field.act(name, Action.PROMOTE)
    return field


def enter(field, name):
    admission.admit(field.step, challenger_request(arena_of(field), RETRAINING, TRAINED), name)
    for kind, fields in PIPELINE[1:]:
        field.report(name, kind, **fields)


def test_only_a_champion_with_candidates_is_retrained():
    blended = with_champions("a", "b")
    blended.deploy("mix", "a", "b")
    blended.act("mix", Action.PROMOTE)
    outside = with_champions("a")
    outside.records["a"].submission = FunctionSubmission(url="https://example.com/v1", model="m")
    for field, cause in (
        (Field(), "has no champion"),
        (blended, "is a blend"),
        (outside, "is a function"),
        (with_champions("a", generation_params={"best_of": 1}), "has best_of 1"),
        (with_champions("a", generation_params={"temperature": 0}), "is greedy"),
    ):
        with pytest.raises(Conflict, match=cause):
            champion_to_retrain(arena_of(field))


def test_nothing_is_entered_for_a_champion_that_is_being_rolled_back_or_has_been():
    field = with_champions("a", "b")
    field.act("a", Action.TEARDOWN)
    field.act(None, "rollback")
    with pytest.raises(Conflict, match="being rolled back to a"):
        enter(field, "c")
    for kind, fields in PIPELINE[1:]:
        field.report("a", kind, **fields)
    assert field.records["b"].shadow
    with pytest.raises(Conflict, match="b has lost the title"):
        enter(field, "c")


def test_a_challenger_is_held_for_a_safety_score_of_its_own():
    field = with_champions("b", settings=Settings(ff_floor=0.8, ff_hold=True))
    enter(field, "c")
    with pytest.raises(PermanentError, match="is held"):
        field.act("c", Action.PROMOTE)
    field.score("c", 0.3)
    field.do_what_is_due()
    assert field.records["c"].under_floor and field.champion() == "b"


def test_a_challenger_that_was_rolled_back_is_not_entered_again():
    field = with_champions("b", preset="assistant", generation_params={"best_of": 4})
    enter(field, "c")
    field.act("c", Action.PROMOTE)
    field.act(None, "rollback")
    with pytest.raises(Conflict, match="c has learned from the same pairs"):
        enter(field, "d")


def test_a_champion_that_states_no_best_of_gives_its_challenger_eight_candidates():
    field = with_champions("b")
    enter(field, "c")
    assert [field.records[name].generation_params.best_of for name in "bc"] == [1, 8]
    assert field.records["c"].unstated == field.records["b"].unstated
