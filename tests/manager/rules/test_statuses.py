"""The status machine, as pure functions."""

import json
import re
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.manager import PIPELINE, START, Story
from tiltyard import Action, ModelSubmission, Stage, Status, events
from tiltyard_db.arenas import only_main
from tiltyard_manager.housekeeping import due_actions
from tiltyard_manager.rules.ids import versioned_id
from tiltyard_process.settings import Settings


@pytest.mark.parametrize("status", Status)
@pytest.mark.parametrize("action", [Action.DEACTIVATE, Action.REDEPLOY, Action.TEARDOWN])
def test_every_action_works_from_every_status(status, action):
    story = Story().reach(status)
    story.act(action)
    expected = {
        Action.DEACTIVATE: Status.INACTIVE if status in (Status.PENDING, Status.DEPLOYED) else status,
        Action.REDEPLOY: Status.PENDING,
        Action.TEARDOWN: Status.TORNDOWN,
    }
    keeps_serving = action is Action.DEACTIVATE and status in (Status.DEPLOYED, Status.INACTIVE)
    assert (story.record.status, story.record.run) == (expected[action], 2 if action is Action.REDEPLOY else 1)
    assert story.ended_through == (0 if keeps_serving else 1)


@pytest.mark.parametrize(("status", "commit"), [(Status.TORNDOWN, "c" * 40), (Status.FAILED, None)])
def test_a_redeploy_names_the_commit_of_a_run_that_was_deployed(status, commit):
    story = Story()
    story.report(events.StageProgress, {"stage": Stage.QUANTIZE, "message": "Reading", "commit": "c" * 40})
    story.reach(status)
    for _ in range(2):
        story.act(Action.REDEPLOY)
        assert json.loads(story.step.outgoing[-1].body)["data"]["commit"] == commit


def test_a_stage_logs_its_start_end_and_duration():
    story = Story()
    story.report(events.StageStarted, {"stage": Stage.QUANTIZE})
    story.report(events.StageProgress, {"stage": Stage.QUANTIZE, "message": "100%s\x00\x1b[2J"})
    story.report(*PIPELINE[0])
    assert story.log[1:] == ["Quantizing started.", "100%s  [2J", "Quantizing finished in 2.0 s."]
    assert (story.record.stage, story.record.stages[Stage.QUANTIZE].seconds) == (Stage.UPLOAD, 2)


def test_a_report_of_an_earlier_run_or_a_passed_stage_is_only_logged():
    story = Story().reach(Status.DEPLOYED)
    story.act(Action.REDEPLOY)
    story.report(*PIPELINE[0])
    before = story.record.model_copy(deep=True)
    story.report(*PIPELINE[1], run=1)
    story.report(events.StageFailed, {"stage": Stage.QUANTIZE, "reason": "late"})
    assert story.record == before
    assert all(line.startswith("Ignored") for line in story.log[-2:])


def test_a_scorer_that_fails_leaves_the_model_serving():
    story = Story().reach(Status.DEPLOYED)
    story.report(events.StageFailed, {"stage": Stage.FAMILY_FRIENDLY, "reason": "No judge."})
    assert (story.record.status, story.ended_through) == (Status.DEPLOYED, 0)
    assert story.record.stages[Stage.FAMILY_FRIENDLY].error == "No judge."


def test_teardown_keeps_the_reason_of_a_failure():
    story = Story().reach(Status.FAILED)
    story.act(Action.TEARDOWN)
    assert story.record.status_reason == "No such model."


def test_teardown_falls_due_after_the_grace_period():
    record = Story().reach(Status.INACTIVE).record
    moments = [record.status_since + timedelta(seconds=seconds) for seconds in (59, 60)]
    due = [due_actions({"a_v1": record}, only_main(), 0, now, Settings(teardown_after=60)) for now in moments]
    assert [[(request.action, request.run) for request in found] for found in due] == [[], [(Action.TEARDOWN, 1)]]


FAILURES = [(events.StageFailed, {"stage": stage, "reason": "x"}) for stage in Stage]
MOVES = st.sampled_from([Action.DEACTIVATE, Action.REDEPLOY, Action.TEARDOWN, *PIPELINE * 6, *FAILURES])


@given(st.lists(st.tuples(MOVES, st.sampled_from([None, None, None, 1, 2])), max_size=60))
def test_in_any_history_each_status_is_announced_once_a_run_and_only_the_live_run_is_not_ended(history):
    story = Story()
    for move, run in history:
        story.act(move) if isinstance(move, Action) else story.report(*move, run=run)
        record = story.record
        assert story.ended_through == record.run - (not record.run_ended)
        assert (
            record.run_ended == (record.status in (Status.FAILED, Status.TORNDOWN)) or record.status is Status.INACTIVE
        )
        assert (record.stage is not None) == (record.status is Status.PENDING)
    announced = [(letter.subject, json.loads(letter.body)["data"]["run"]) for letter in story.step.outgoing]
    assert len(announced) == len(set(announced))


@given(st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=80), st.integers(1, 10**6))
def test_any_folder_gets_an_id_that_is_safe_in_urls_paths_and_commands(name, version):
    submission_id = versioned_id(ModelSubmission(model_repo=f"/models/{name}"), version, START.date())
    assert re.fullmatch(rf"[a-z0-9][a-z0-9-]*(_\d+)?_v{version}", submission_id)
    assert len(submission_id) <= 32
