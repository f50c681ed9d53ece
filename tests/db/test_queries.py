import hashlib

from tiltyard import Action
from tiltyard.events import ActionRequested
from tiltyard_db.queries import fingerprint


def test_a_request_that_is_repeated_after_the_upgrade_keeps_its_fingerprint():
    as_released = b'{"request_id":"r","action":"teardown","submission_id":"a_v1"}'
    request = ActionRequested(request_id="r", action=Action.TEARDOWN, submission_id="a_v1", by_admin=True)
    assert fingerprint(request) == hashlib.sha256(as_released).hexdigest()
