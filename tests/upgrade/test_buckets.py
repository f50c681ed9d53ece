from datetime import UTC, datetime

from pydantic import BaseModel

from tiltyard.events import RunEvent, SubmissionFailed
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_service import Context
from tiltyard_upgrade.start import upgrade


class Anything(BaseModel, extra="allow"):
    pass


async def test_the_marks_that_were_pruned_come_back(bus, settings):
    async def fail(name):
        await bus.emit(SubmissionFailed(submission_id=name, run=1, stage="deploy", reason="It broke."))

    await fail("pruned")
    await fail("never-marked")
    checkpoint = Anything(horizon=datetime.now(UTC), position=2, live=[["never-marked", 1]])
    await fail("recent")
    await (await Bucket.open(bus, "run_checkpoint", Anything)).put("latest", checkpoint)
    await upgrade(Context(settings, bus), ["profiler"])
    ended = await EndedRuns.open(bus)
    names = ("pruned", "never-marked", "recent")
    assert [await ended.has_ended(RunEvent(submission_id=name, run=1)) for name in names] == [True, False, False]


async def test_a_job_whose_event_is_lost_leaves_the_ledger_and_the_step_runs_only_once(bus, settings):
    ledger = await Bucket.open(bus, "jobs", Anything)
    for left in ({}, {"profiler.lost": Anything(sequence=1)}):
        await ledger.put("profiler.lost", Anything(sequence=1))
        await upgrade(Context(settings, bus), ["profiler"])
        assert await ledger.read_all() == left
