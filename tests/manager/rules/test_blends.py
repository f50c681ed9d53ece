"""A blend keeps its members serving, but shields none of them from the floor, a key's limit or a waiting model."""

from datetime import timedelta

import pytest

from tests.support.manager import PIPELINE, START
from tiltyard import BlendSubmission, ModelSubmission, Stage, Status, events
from tiltyard.errors import PermanentError
from tiltyard.keys import Access
from tiltyard_manager.rules import actions, admission
from tiltyard_manager.rules.reports import apply_report
from tiltyard_manager.rules.step import Step
from tiltyard_manager.sweep import due_actions
from tiltyard_settings import Settings


class Arena:
    """One developer's submissions, beside a champion."""

    def __init__(self, max_live=None, rules=2):
        self.step = Step("cause", START, Settings(ff_floor=0.5), rules=rules)
        self.records = self.step.records
        self.max_live = None
        self.deploy("best", owner="admin")
        self.act("best", "crown")
        self.max_live = max_live

    def submit(self, name, *members, owner="ann", access=None):
        submission = BlendSubmission(submissions=members) if members else ModelSubmission(model_repo="a/b")
        request = events.SubmissionRequested(
            request_id=name, submission=submission, developer_uid=owner, max_live=self.max_live, access=access
        )
        admission.admit(self.step, request, name)

    def deploy(self, name, *members, owner="ann"):
        self.submit(name, *members, owner=owner)
        for kind, fields in PIPELINE:
            self.report(name, kind, **fields)

    def report(self, name, kind, /, **fields):
        apply_report(self.step, self.records[name], kind(submission_id=name, run=1, **fields))

    def score_badly(self, name):
        self.report(name, events.FamilyFriendlyScored, score=0.1, standard_error=0.01, samples=500, judge="j")

    def act(self, name, action, **fields):
        request = events.ActionRequested(
            request_id="r", action=action, submission_id=name, max_live=self.max_live, **fields
        )
        actions.act(self.step, request)

    def sweep(self, minutes=0):
        self.step.time += timedelta(minutes=minutes)
        for request in list(due_actions(self.records, False, 0, self.step.time, self.step.settings)):
            actions.act(self.step, request)

    def statuses(self, *names):
        return [self.records[name].status for name in names]


@pytest.mark.parametrize("deactivated_first", [False, True])
def test_a_member_under_the_floor_leaves_its_blends_and_is_torn_down(deactivated_first):
    arena = Arena()
    arena.deploy("bad")
    arena.deploy("good")
    arena.deploy("mixed", "bad", "good")
    arena.deploy("alone", "bad")
    if deactivated_first:
        arena.act("bad", "deactivate")
    arena.score_badly("bad")
    arena.sweep()
    assert not arena.records["bad"].may_answer_in_blend
    assert arena.statuses("mixed", "alone") == [Status.DEPLOYED, Status.INACTIVE]
    with pytest.raises(PermanentError, match="safety floor retired bad"):
        arena.submit("again", "bad")
    arena.sweep(minutes=11)
    assert arena.statuses("bad", "good") == [Status.TORNDOWN, Status.DEPLOYED]


def test_members_that_a_blend_keeps_serving_count_towards_the_limit():
    arena = Arena(max_live=2)
    arena.deploy("a")
    arena.deploy("blend", "a")
    arena.act("a", "deactivate")
    with pytest.raises(PermanentError, match="has 1, and 1 more that blends keep serving"):
        arena.submit("b")
    arena.act("blend", "deactivate")
    arena.deploy("b")
    for refused in (lambda: arena.act("blend", "redeploy"), lambda: arena.submit("another", "a")):
        with pytest.raises(PermanentError, match="limit is 2"):
            refused()


def test_released_history_keeps_its_rule():
    arena = Arena(max_live=2, rules=1)
    arena.deploy("a")
    arena.deploy("blend", "a")
    arena.act("a", "deactivate")
    arena.deploy("b")
    assert arena.statuses("b") == [Status.DEPLOYED]


@pytest.mark.parametrize(
    ("pinned", "expected"), [(False, ["torndown", "torndown", "pending"]), (True, ["inactive", "deployed", "failed"])]
)
def test_a_challenging_blend_yields_with_its_member_after_its_time(pinned, expected):
    arena = Arena()
    arena.deploy("a")
    arena.deploy("blend", "a")
    arena.act("a", "deactivate")
    arena.act("blend", "pin" if pinned else "unpin")
    arena.submit("new", owner="bo")
    arena.records["new"].stage = Stage.DEPLOY
    arena.report("new", events.ServiceWaiting, reason="Full.", needs_room=True)
    arena.sweep(minutes=59)
    assert arena.statuses("a", "blend", "new") == ["inactive", "deployed", "pending"]
    arena.sweep(minutes=2)
    assert arena.statuses("a", "blend", "new") == expected


def test_only_an_admin_may_blend_a_model_that_an_admin_stopped():
    arena = Arena()
    arena.deploy("stopped")
    arena.act("stopped", "deactivate", by_admin=True)
    with pytest.raises(PermanentError, match="only an admin may blend it"):
        arena.submit("developers", "stopped", access=Access())
    arena.submit("admins", "stopped")
    assert arena.statuses("admins") == [Status.PENDING]
