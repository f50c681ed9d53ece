from datetime import UTC, datetime

from pydantic import BaseModel

from tiltyard.events import RunEvent, SubmissionFailed, derived_id
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.jobs import LedgerEntry, job_key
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


async def test_a_job_that_a_quicker_process_has_pruned_meanwhile_leaves_no_broken_entry(bus, settings, monkeypatch):
    async def change_once_pruned(self, key, update):
        await self.delete(key)
        return await change(self, key, update)

    await bus.emit(SubmissionFailed(submission_id="a", run=1, stage="deploy", reason="It broke."), cause="c")
    key = job_key("profiler", derived_id("c", SubmissionFailed.TYPE))
    await (await Bucket.open(bus, "jobs", Anything)).put(key, Anything(sequence=1, done=True))
    change = Bucket.change
    monkeypatch.setattr(Bucket, "change", change_once_pruned)
    await upgrade(Context(settings, bus), ["profiler"])
    ledger = await Bucket.open(bus, "jobs", LedgerEntry)
    assert await ledger.read_all() == {key: LedgerEntry(sequence=1, done=True, run=("a", 1))}
