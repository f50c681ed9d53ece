"""The buckets forget runs that ended long ago, and the work of those runs still never runs again."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.waiting import eventually
from tests.support.workers import DURABLE, Handler, deployed, settled, worker
from tiltyard.events import SubmissionAccepted, SubmissionTorndown, new_event
from tiltyard.states import Stage
from tiltyard_artifacts.staging import staging_folder
from tiltyard_bus import Job, pruning
from tiltyard_bus.buckets import Bucket, Mirror, purge_tombstones
from tiltyard_bus.ended_runs import Ended, EndedRuns
from tiltyard_bus.jobs import JobLost, LedgerEntry
from tiltyard_bus.pruning import prune_buckets
from tiltyard_bus.redo import redo_message
from tiltyard_bus.streams import LIFE_CYCLE
from tiltyard_ff_scorer.live_scoring import LiveTally, prune_live_scores
from tiltyard_process.tasks import cancel_and_wait
from tiltyard_service import Context
from tiltyard_uploader import service as uploader


def now():
    return datetime.now(UTC)


async def accept(bus, name, run=1):
    submission = {"url": "https://example.com/v1", "model": "m"}
    event = new_event(SubmissionAccepted(submission_id=name, run=run, request_id=name, submission=submission), "test")
    await bus.publish(event)
    return event


async def tear_down(bus, name, run=1):
    await (await EndedRuns.open(bus)).mark(name, run)
    await bus.emit(SubmissionTorndown(submission_id=name, run=run, reason="Done."))


async def messages_in(bus, bucket):
    """Values and tombstones."""
    return (await bus.jetstream.stream_info(f"KV_tiltyard_{bucket}")).state.messages


async def prune_twice(bus):
    """The second time takes the tombstones of the first."""
    for _ in range(2):
        await prune_buckets(bus, now())


async def test_pruning_empties_the_buckets_of_ended_runs_and_none_of_their_work_runs_again(bus, nats_url):
    handler, abandoned = Handler(), asyncio.Queue()
    ledger = await Bucket.open(bus, "jobs", LedgerEntry)
    events = {name: new_event(deployed(name), "test") for name in ("ended", "released", "live")}
    async with worker(nats_url, handler):
        accepted = {name: await accept(bus, name) for name in events}
        for event in events.values():
            await bus.publish(event)
        await settled(bus)
    for key, entry in (await ledger.read_all()).items():
        if entry.run.submission_id == "released":  # Version 0.1.0's entries do not name their run.
            await ledger.put(key, LedgerEntry(sequence=entry.sequence, done=True))
    late = Job(bus, ledger, events["ended"], Stage.STRESS)
    await late.claim(1)
    await tear_down(bus, "ended")
    await tear_down(bus, "released")

    await prune_buckets(bus, now() - timedelta(hours=1))
    assert (await messages_in(bus, "jobs"), await messages_in(bus, "ended_runs")) == (4, 2)
    await prune_twice(bus)
    assert (await messages_in(bus, "jobs"), await messages_in(bus, "ended_runs")) == (1, 0)

    with pytest.raises(JobLost):
        await late.emit(deployed("ended"))
    await bus.jetstream.delete_consumer(LIFE_CYCLE.name, DURABLE)
    async with worker(nats_url, handler, abandon=abandoned.put):
        await settled(bus)
        assert (await messages_in(bus, "jobs"), abandoned.qsize()) == (1, 0)

        await bus.jetstream.publish("submission.accepted", accepted["ended"].encode())  # From a very late manager.
        await bus.emit(deployed("ended"))
        await bus.publish_raw(*redo_message(events["ended"], "worker", "cause", now()))
        await accept(bus, "ended", run=2)
        await bus.emit(deployed("ended", run=2))
        await settled(bus)
        await eventually(lambda: abandoned.qsize() == 2)
    assert [(call.submission_id, call.run) for call in handler.calls[3:]] == [("ended", 2)]


async def test_an_end_that_the_manager_did_not_mark_ends_nothing(bus):
    for name in ("ended", "live"):
        await accept(bus, name)
    await tear_down(bus, "ended")
    await bus.emit(SubmissionTorndown(submission_id="live", run=9, reason="Not the manager's."))
    await prune_twice(bus)
    await accept(bus, "live", run=2)
    ended_runs = await EndedRuns.open(bus)
    runs = [deployed("ended"), deployed("live"), deployed("live", run=2), deployed("unknown")]
    for _ in range(2):
        assert [await ended_runs.has_ended(run) for run in runs] == [True, False, False, False]
        await prune_twice(bus)


async def test_the_services_prune_and_what_a_very_late_worker_leaves_is_still_removed(bus, settings, monkeypatch):
    monkeypatch.setattr(pruning, "RETENTION", timedelta(0))
    monkeypatch.setattr("tiltyard_uploader.bucket_pruner.RESTORE_EVERY_SECONDS", 0.05)
    tallies = await Bucket.open(bus, "live_scores", LiveTally)
    for name in ("ended", "live"):
        await accept(bus, name)
        await tallies.put(f"{name}.1", LiveTally(method="m"))
    await tear_down(bus, "ended")
    marks = (await EndedRuns.open(bus)).marks

    async def is_pruned():
        return not await marks.read_all()

    uploading = asyncio.create_task(uploader.run(Context(settings, bus)))
    try:
        await eventually(is_pruned, timeout=20)
        await prune_live_scores(bus)
        assert list(await tallies.read_all()) == ["live.1"]
        folders = [staging_folder(settings, deployed(name)) for name in ("live", "ended")]
        for folder in folders:
            folder.mkdir(parents=True)
        await eventually(lambda: list(settings.staging.iterdir()) == folders[:1], timeout=20)
    finally:
        await cancel_and_wait(uploading)


async def test_pruning_spares_a_key_that_is_written_meanwhile(bus):
    bucket = await Bucket.open(bus, "counts", Ended)
    await bucket.put("key", Ended(through_run=1))

    async def overtaken(key, _):
        await bucket.put(key, Ended(through_run=2))
        return True

    await bucket.prune(overtaken, before=now())
    assert await bucket.read_all() == {"key": Ended(through_run=2)}


async def test_a_mirror_forgets_a_key_whose_tombstone_it_never_saw(bus, nats_url):
    bucket = await Bucket.open(bus, "counts", Ended)
    for key in ("deleted", "kept"):
        await bucket.put(key, Ended(through_run=1))
    mirror = Mirror(bucket)
    watching = asyncio.create_task(mirror.run())
    await mirror.loaded.wait()
    await cancel_and_wait(watching)  # As in an outage.
    await bucket.delete("deleted")
    await purge_tombstones(bus, before=now())
    assert await messages_in(bus, "counts") == 1

    watching = asyncio.create_task(mirror.run())
    await eventually(lambda: list(mirror.values) == ["kept"], timeout=20)
    await bucket.delete("kept")
    await purge_tombstones(bus, before=now())
    await bucket.put("new", Ended(through_run=1))
    await eventually(lambda: "new" in mirror.values, timeout=20)
    await cancel_and_wait(watching)
