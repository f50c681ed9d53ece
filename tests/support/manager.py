"""Stories for the manager's rules, and stand-ins for the workers that report to it."""

from datetime import UTC, datetime, timedelta

from tiltyard import Action, ModelSubmission, Stage, Status, events
from tiltyard_manager.rules import actions, admission
from tiltyard_manager.rules.reports import apply_report
from tiltyard_manager.rules.step import Step
from tiltyard_settings import Settings

START = datetime(2026, 1, 1, tzinfo=UTC)
MODEL = events.ModelFacts(artifact="key", architecture="Llama", num_parameters=5, size_bytes=9, commit="c" * 40)
PIPELINE = [
    (events.ModelQuantized, {"model": MODEL}),
    (events.ModelUploaded, {"model": MODEL}),
    (events.ServiceReady, {"name": "a-v1", "device": "cpu"}),
    (events.StressPassed, {"rounds": []}),
]


class Story:
    """One submission's history, a second for each event."""

    def __init__(self):
        self.step = Step("cause", START, Settings())
        request = events.SubmissionRequested(request_id="r", submission=ModelSubmission(model_repo="a/b"))
        admission.admit(self.step, request, "a_v1")
        self.record = self.step.records["a_v1"]

    def report(self, kind, fields, run=None):
        self.step.time += timedelta(seconds=1)
        apply_report(self.step, self.record, kind(submission_id="a_v1", run=run or self.record.run, **fields))

    def act(self, action):
        actions.act(self.step, events.ActionRequested(request_id="r", action=action, submission_id="a_v1"))

    def reach(self, status):
        if status is Status.FAILED:
            self.report(events.StageFailed, {"stage": Stage.QUANTIZE, "reason": "No such model."})
        elif status is not Status.PENDING:
            for kind, fields in PIPELINE:
                self.report(kind, fields)
        if action := {Status.INACTIVE: Action.DEACTIVATE, Status.TORNDOWN: Action.TEARDOWN}.get(status):
            self.act(action)
        assert self.record.status is status
        return self

    @property
    def log(self):
        return [line.entry for _, line in self.step.log_entries]

    @property
    def ended_through(self):
        return max(letter.ends_run or 0 for letter in self.step.outgoing)


async def play_workers(yard, name, run=1):
    for kind, fields in PIPELINE:
        await yard.bus.emit(kind(submission_id=name, run=run, **fields))
    await yard.settled(name)
    await yard.until("champion", lambda record: record["champion"])  # The sweep has had its say.
    return await yard.record(name)
