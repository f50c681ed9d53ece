"""A blend keeps its members serving, but shields none of them from the floor, a key's limit or a waiting model."""

import pytest

from tests.support.manager import Field
from tiltyard import Stage, Status, events
from tiltyard.errors import PermanentError
from tiltyard.keys import Access
from tiltyard_process.settings import Settings


def beside_a_champion(max_live=None):
    arena = Field(Settings(ff_floor=0.5))
    arena.deploy("best", owner="admin")
    arena.act("best", "crown")
    arena.max_live = max_live
    return arena


@pytest.mark.parametrize("deactivated_first", [False, True])
def test_a_member_under_the_floor_leaves_its_blends_and_is_torn_down(deactivated_first):
    arena = beside_a_champion()
    arena.deploy("bad")
    arena.deploy("good")
    arena.deploy("mixed", "bad", "good")
    arena.deploy("alone", "bad")
    if deactivated_first:
        arena.act("bad", "deactivate")
    arena.score("bad", 0.1)
    arena.do_what_is_due()
    assert arena.records["bad"].under_floor
    assert arena.statuses("mixed", "alone") == [Status.DEPLOYED, Status.INACTIVE]
    with pytest.raises(PermanentError, match="safety floor retired bad"):
        arena.submit("again", "bad")
    arena.do_what_is_due(minutes=11)
    assert arena.statuses("bad", "good") == [Status.TORNDOWN, Status.DEPLOYED]


def test_members_that_a_blend_keeps_serving_count_towards_the_limit():
    arena = beside_a_champion(max_live=2)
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


@pytest.mark.parametrize(
    ("pinned", "expected"), [(False, ["torndown", "torndown", "pending"]), (True, ["inactive", "deployed", "failed"])]
)
def test_a_challenging_blend_yields_with_its_member_after_its_time(pinned, expected):
    arena = beside_a_champion()
    arena.deploy("a")
    arena.deploy("blend", "a")
    arena.act("a", "deactivate")
    arena.act("blend", "pin" if pinned else "unpin")
    arena.submit("new", owner="bo")
    arena.records["new"].stage = Stage.DEPLOY
    arena.report("new", events.ServiceWaiting, reason="Full.", needs_room=True)
    arena.do_what_is_due(minutes=59)
    assert arena.statuses("a", "blend", "new") == ["inactive", "deployed", "pending"]
    arena.do_what_is_due(minutes=2)
    assert arena.statuses("a", "blend", "new") == expected


def test_only_an_admin_may_blend_a_model_that_an_admin_stopped():
    arena = beside_a_champion()
    arena.deploy("stopped")
    arena.act("stopped", "deactivate", by_admin=True)
    with pytest.raises(PermanentError, match="only an admin may blend it"):
        arena.submit("developers", "stopped", access=Access())
    arena.submit("admins", "stopped")
    assert arena.statuses("admins") == [Status.PENDING]
