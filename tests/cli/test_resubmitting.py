"""What `tiltyard resubmit` takes over from the old submission."""

from tests.support.manager import MODEL, Story
from tiltyard import FunctionSubmission, Stage, Status, events
from tiltyard.submissions import with_defaults, with_stated_defaults_noted
from tiltyard_cli.commands.submit import _place_of
from tiltyard_cli.files.submissions import resubmitted_fields
from tiltyard_process.settings import Settings


def test_a_commit_that_worked_is_kept_and_one_that_failed_is_not():
    assert resubmitted_fields(Story().reach(Status.DEPLOYED).record, [])["revision"] == MODEL.commit
    failed = Story()
    failed.report(events.ModelQuantized, {"model": MODEL})
    failed.report(events.StageFailed, {"stage": Stage.UPLOAD, "reason": "No."})
    failed.act("teardown")
    assert (failed.record.commit, resubmitted_fields(failed.record, [])["revision"]) == (MODEL.commit, None)


def test_the_mended_copy_of_a_failed_replacement_replaces_the_same_model():
    failed, deployed = (Story().reach(status).record for status in (Status.FAILED, Status.DEPLOYED))
    failed.replaces = "first_v1"
    assert (_place_of(failed), _place_of(deployed)) == ("first_v1", "a_v1")


def test_a_default_that_was_stated_for_a_function_stays_stated_in_a_copy():
    stated = FunctionSubmission(url="https://a.example/v1", model="m", generation_params={"temperature": 1})
    copy = FunctionSubmission(**with_stated_defaults_noted(stated).model_dump(mode="json"))
    assert with_stated_defaults_noted(copy).always_send == ("temperature",)
    assert with_stated_defaults_noted(with_defaults(stated, Settings())).always_send == ()
