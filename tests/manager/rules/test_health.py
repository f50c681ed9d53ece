from datetime import timedelta

import pytest

from tests.support.arena import field
from tests.support.manager import START, Story
from tiltyard import Action, BlendSubmission, Stage, Status, events
from tiltyard.actions import FailForHealth, Retirement, read_action
from tiltyard.states import Health
from tiltyard_manager.housekeeping import due_actions
from tiltyard_manager.rules import actions
from tiltyard_manager.rules.retirement import by_votes
from tiltyard_process.settings import Settings

FAILING = {"failing_since": START}


def deployed(*states):
    """A deployed model with these changes of health, beside a healthy rival."""
    story = Story().reach(Status.DEPLOYED)
    story.step.records["b_v1"] = story.record.model_copy(update={"submission_id": "b_v1"})
    for number, state in enumerate(states, 1):
        report(story, state, number)
    return story


def report(story, state, change, run=None):
    story.report(events.HealthChanged, {"state": state, "reason": "It answered 500.", "change": change}, run)


def request(story, action, name="a_v1", **more):
    actions.act(story.step, read_action(request_id="r", action=action, submission_id=name, **more))


def is_asked_to_fail(story, **settings):
    now = START + timedelta(days=1)
    due = due_actions(story.step.records, story.step.arenas, 1, now, Settings(**settings))
    return any(isinstance(action, FailForHealth) and action.submission_id == "a_v1" for action in due)


def test_a_change_that_is_repeated_late_or_of_another_run_counts_for_nothing():
    story = deployed("failing", "healthy")
    lines = len(story.log)
    for state, change, run in [("failing", 1, 1), ("healthy", 3, 1), ("overdue", 3, 1), ("failing", 3, 2)]:
        report(story, state, change, run)
    assert (story.record.health.changes, story.record.failing_since, len(story.log)) == (2, None, lines)


def test_a_failing_model_cannot_take_the_title():
    story = deployed("failing")
    due = due_actions(story.step.records, story.step.arenas, 1, START, Settings())
    assert [(request.action, request.submission_id) for request in due] == [("crown", "b_v1")]
    request(story, "crown")
    assert not story.record.champion


def test_a_failing_champion_loses_the_title_after_its_grace_and_only_to_a_healthy_model():
    story = deployed("failing")
    story.record.champion = True
    rival = story.step.records["b_v1"]

    def successor(seconds, started=None):
        now = story.record.failing_since + timedelta(seconds=seconds)
        due = due_actions(story.step.records, story.step.arenas, 1, now, Settings(), started)
        return next((action.submission_id for action in due if action.action == "crown"), None)

    assert [successor(359), successor(360)] == [None, "b_v1"]

    an_hour_on = story.record.failing_since + timedelta(hours=1)
    assert [successor(3959, started=an_hour_on), successor(3960, started=an_hour_on)] == [None, "b_v1"]

    rival.health = story.record.health
    assert successor(3600) is None
    rival.health = Health(state="healthy", since=an_hour_on, reason="", changes=2)
    assert [successor(3959), successor(3960)] == [None, "b_v1"]


def test_the_first_to_recover_from_a_shared_outage_fails_nobody_at_once():
    story = deployed("failing", "overdue")
    story.step.records["b_v1"].health = Health(state="healthy", since=story.step.time, reason="", changes=3)
    request(story, "give_up", stage=Stage.SERVE, for_health=True)
    assert story.record.status is Status.DEPLOYED
    story.step.time += timedelta(minutes=6)
    request(story, "give_up", stage=Stage.SERVE, for_health=True)
    assert story.record.status is Status.FAILED


def test_downtime_does_not_use_up_a_failing_models_time():
    def is_given_up(seconds):
        now = restart + timedelta(seconds=seconds)
        due = due_actions(story.step.records, story.step.arenas, 1, now, Settings(), restart)
        return any(action.action == "give_up" for action in due)

    story = deployed("failing", "overdue")
    restart = story.record.failing_since + timedelta(hours=1)
    assert [is_given_up(359), is_given_up(360)] == [False, True]


def test_a_failing_model_retires_nobody():
    standings = field({"a": 1100, "b": 900}, [("a", "b", 90, 10)], a=FAILING)
    assert list(by_votes(standings)) == []
    story = deployed("failing")
    request(story, Action.DEACTIVATE, "b_v1", retirement=Retirement(rule="evidence", rivals=["a_v1"]))
    assert story.step.records["b_v1"].status is Status.DEPLOYED


def test_a_model_fails_only_once_a_gateway_has_seen_it_fail_after_its_time():
    story = deployed("failing")
    assert not is_asked_to_fail(story)
    report(story, "overdue", 2)
    assert is_asked_to_fail(story) and not is_asked_to_fail(story, retirement_dry_run=True)
    request(story, "give_up", stage=Stage.SERVE, for_health=True)
    assert story.record.status is Status.FAILED
    assert story.record.status_reason.startswith("It kept failing for 1 s. It answered 500.")


@pytest.mark.parametrize("spared", ["pinned", "paused", "last", "all failing", "only its blend", "recovered"])
def test_what_spares_a_model_that_keeps_failing(spared):
    story = deployed("failing", "overdue")
    rival = story.step.records["b_v1"]
    match spared:
        case "pinned":
            story.act(Action.PIN)
        case "paused":
            story.step.arenas["main"].paused = True
        case "last":
            rival.status = Status.INACTIVE
        case "all failing":
            rival.health = story.record.health
        case "only its blend":
            rival.submission = BlendSubmission(submissions=["a_v1", "c_v1"])
        case "recovered":
            report(story, "healthy", 3)
    assert not is_asked_to_fail(story)
    request(story, "give_up", stage=Stage.SERVE, for_health=True)  # Housekeeping's view may be a moment old.
    assert story.record.status is Status.DEPLOYED
