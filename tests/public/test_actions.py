import json

import pytest

from tests.support.events import as_json
from tests.support.manager import START
from tiltyard import actions
from tiltyard.errors import PermanentError
from tiltyard.events import ActionRequested
from tiltyard_bus.messages import StoredMessage, decode

GROUNDS = {"retirement": {"rule": "floor"}, "keep": 2, "room_for": "b_v1", "stage": "deploy"}
NAMES = {actions.Pin: "unpin", actions.SwitchRetirement: "pause_retirement"}


def sent(request):
    body = json.dumps(as_json(request)).encode()
    return decode(StoredMessage("stream", 1, START, request.TYPE, body, {})).data


@pytest.mark.parametrize("kind", actions.ACTIONS)
def test_each_action_arrives_as_the_type_that_it_was_sent_as(kind):
    name = NAMES.get(kind) or kind.model_fields["action"].default
    request = kind(request_id="r", submission_id="a_v1", action=name, **GROUNDS)
    assert sent(request) == request


def test_a_program_may_send_any_action_as_the_common_type_with_nulls_for_what_does_not_apply():
    request = ActionRequested(request_id="r", action="rollback", arena="support", retirement=None, for_health=False)
    assert sent(request) == actions.RollBack(request_id="r", arena="support")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"action": "tear_down", "submission_id": "a_v1"}, "did you mean 'teardown'"),
        ({"action": "teardown"}, "submission_id: should be a valid string"),
        ({"action": "reissue", "submission_id": "a_v1"}, "stage: is required"),
    ],
)
def test_a_bad_action_is_refused_with_its_cause(fields, cause):
    with pytest.raises(PermanentError, match=cause):
        sent(ActionRequested(request_id="r", **fields))


def test_the_grounds_of_another_action_are_ignored():
    read = actions.read_action(request_id="r", action="teardown", submission_id="a_v1", keep=2, for_health=True)
    assert type(read) is actions.TearDown
