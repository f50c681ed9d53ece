from tiltyard.actions import Deactivate, TearDown
from tiltyard_db.queries import fingerprint


def test_two_actions_under_one_request_id_have_two_fingerprints():
    same = {"request_id": "r", "submission_id": "a_v1"}
    assert fingerprint(Deactivate(**same)) == fingerprint(Deactivate(**same)) != fingerprint(TearDown(**same))
