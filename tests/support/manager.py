"""Stories for the manager's rules, and stand-ins for the workers that report to it."""

from datetime import UTC, datetime, timedelta

from tests.support.arena import rating
from tiltyard import Action, ArenaSettings, BlendSubmission, ModelSubmission, Stage, Status, events
from tiltyard.actions import read_action
from tiltyard.ratings import HeadToHead, Turns
from tiltyard.states import ModelFacts
from tiltyard_manager.rules import actions, admission, arenas, ratings
from tiltyard_manager.rules.due_actions import due_actions
from tiltyard_manager.rules.reports import apply_report
from tiltyard_manager.rules.step import Step

START = datetime(2026, 1, 1, tzinfo=UTC)
MODEL = ModelFacts(artifact="key", architecture="Llama", num_parameters=5, size_bytes=9, commit="c" * 40)
NO_TURNS = Turns(), Turns()
PIPELINE = [
    (events.ModelQuantized, {"model": MODEL}),
    (events.ModelUploaded, {"model": MODEL}),
    (events.ServiceReady, {"name": "a-v1", "device": "cpu"}),
    (events.StressPassed, {"rounds": []}),
]


class Story:
    """One submission's history, a second for each event."""

    def __init__(self):
        self.step = Step("cause", START, events.Configured())
        request = events.SubmissionRequested(request_id="r", submission=ModelSubmission(model_repo="a/b"))
        admission.admit(self.step, request, "a_v1")
        self.record = self.step.records["a_v1"]

    def report(self, kind, fields, run=None):
        self.step.time += timedelta(seconds=1)
        apply_report(self.step, self.record, kind(submission_id="a_v1", run=run or self.record.run, **fields))

    def act(self, action):
        actions.act(self.step, read_action(request_id="r", action=action, submission_id="a_v1"))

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


class Field:
    """Many submissions under the manager's rules, as the fold would run them."""

    def __init__(self, settings=None):
        self.step = Step("cause", START, events.Configured(**dict(settings or {})))
        self.records = self.step.records
        self.max_live = None
        self.position = 0

    def submit(self, name, *members, owner="ann", access=None, replaces=None, **fields):
        if members:
            submission = BlendSubmission(submissions=members, **fields)
        else:
            submission = ModelSubmission(model_repo="a/b", **fields)
        request = events.SubmissionRequested(
            request_id=name,
            submission=submission,
            developer_uid=owner,
            max_live=self.max_live,
            access=access,
            replaces=replaces,
        )
        admission.admit(self.step, request, name)

    def deploy(self, name, *members, **options):
        self.submit(name, *members, **options)
        self.start(name)

    def with_champion(self, *names):
        """Deploys these, and lets the first take the title."""
        for name in names:
            self.step.time += timedelta(seconds=1)
            self.deploy(name)
        self.do_what_is_due()
        return self

    def votes(self, one, other, wins, losses, turns=NO_TURNS, kind="people", **counts):
        """Plays the rater, which announces the counts of their pair so far."""
        self.position += 1
        runs = {"run": self.records[one].run, "rival_run": self.records[other].run, "position": self.position}
        pair = HeadToHead(**runs, **counts, battles=wins + losses, wins=wins, losses=losses)
        pair = pair.model_copy(update={"turns": turns[0], "rival_turns": turns[1]})
        for name, lead, rivals in [(one, wins - losses, {other: pair}), (other, losses - wins, {})]:
            figures = rating(1000 + lead, position=self.position, rivals=rivals)
            rated = events.Rated(submission_id=name, kind=kind, rating=figures)
            ratings.apply_rating(self.step, self.records[name], rated)

    def start(self, name):
        """Plays the workers of a pending run."""
        for kind, fields in PIPELINE:
            self.report(name, kind, **fields)

    def report(self, name, kind, /, **fields):
        apply_report(self.step, self.records[name], kind(**self.records[name].this_run(), **fields))
        arenas.settle(self.step)

    def score(self, name, score):
        self.report(name, events.FamilyFriendlyScored, score=score, standard_error=0.01, samples=500, judge="j")

    def act(self, name, action, **fields):
        self.apply(read_action(request_id="r", action=action, submission_id=name, max_live=self.max_live, **fields))

    def apply(self, request):
        actions.act(self.step, request)
        arenas.settle(self.step)

    def set_arena(self, name, **settings):
        request = events.ArenaRequested(request_id="r", arena=name, settings=ArenaSettings(**settings))
        arenas.set_arena(self.step, request)
        arenas.settle(self.step)

    def due(self, minutes=0, voting=()):
        self.step.time += timedelta(minutes=minutes)
        return list(
            due_actions(self.records, self.step.arenas, 0, self.step.time, self.step.installation, None, voting)
        )

    def do_what_is_due(self, minutes=0):
        for request in self.due(minutes):
            self.apply(request)

    def statuses(self, *names):
        return [self.records[name].status for name in names]

    def champion(self, arena="main"):
        holder = self.step.champion_of(arena)
        return holder and holder.submission_id


async def play_workers(yard, name, run=1):
    for kind, fields in PIPELINE:
        await yard.bus.emit(kind(submission_id=name, run=run, **fields))
    await yard.settled(name)
    await yard.until("champion", lambda record: record["champion"])  # Housekeeping has had its say.
    return await yard.record(name)
