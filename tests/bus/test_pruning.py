"""The buckets forget the old work of runs that have ended, and that work still never runs again."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.waiting import eventually
from tests.support.workers import DURABLE, Handler, deployed, settled, worker
from tiltyard.events import new_event
from tiltyard.states import Stage
from tiltyard_artifacts.staging import staging_folder
from tiltyard_bus import Job, pruning
from tiltyard_bus.buckets import Bucket, Mirror
from tiltyard_bus.ended_runs import Ended, EndedRuns
from tiltyard_bus.jobs import JobLost, LedgerEntry
from tiltyard_bus.pruning import prune_buckets, prune_ended_runs, purge_tombstones
from tiltyard_bus.redo import redo_message
from tiltyard_bus.streams import LIFE_CYCLE
from tiltyard_ff_scorer.live_scoring import LiveTally, prune_live_scores
from tiltyard_process.tasks import cancel_and_wait
from tiltyard_service import Context
from tiltyard_uploader import service as uploader


def now():
    return datetime.now(UTC)


async def tear_down(bus, name):
    await (await EndedRuns.open(bus)).mark(name, 1)


async def messages_in(bus, bucket):
    """Values and tombstones."""
    return (await bus.jetstream.stream_info(f"KV_tiltyard_{bucket}")).state.messages


async def test_pruning_forgets_the_jobs_of_ended_runs_and_none_of_them_runs_again(bus, nats_url, monkeypatch):
    handler, abandoned = Handler(), asyncio.Queue()
    ledger = await Bucket.open(bus, "jobs", LedgerEntry)
    events = {name: new_event(deployed(name), "test") for name in ("ended", "live")}
    late = Job(bus, ledger, events["ended"], Stage.STRESS)
    await late.claim(1)
    for event in events.values():
        await bus.publish_raw(event.type, event.encode(), event.id)
    async with worker(nats_url, handler):
        await settled(bus)
    await tear_down(bus, "ended")

    await prune_buckets(bus)
    assert await messages_in(bus, "jobs") == 3
    with monkeypatch.context() as a_week_later:
        a_week_later.setattr(pruning, "RETENTION", timedelta(0))
        await prune_buckets(bus)
        assert await messages_in(bus, "jobs") == 1
        with pytest.raises(JobLost):
            await late.emit(deployed("ended"))
        await bus.jetstream.delete_consumer(LIFE_CYCLE.name, DURABLE)
        async with worker(nats_url, handler, abandon=abandoned.put):
            await settled(bus)
        assert (await messages_in(bus, "jobs"), abandoned.qsize()) == (1, 0)

    async with worker(nats_url, handler, abandon=abandoned.put):
        await bus.emit(deployed("ended"))  # From a very late manager.
        await bus.publish_raw(*redo_message(events["ended"], "worker", "cause", now()))
        await bus.emit(deployed("ended", run=2))
        await settled(bus)
        await eventually(lambda: abandoned.qsize() == 2)
    assert [(call.submission_id, call.run) for call in handler.calls[2:]] == [("ended", 2)]


async def test_the_services_prune_and_what_a_very_late_worker_leaves_is_still_removed(bus, settings, monkeypatch):
    monkeypatch.setattr(pruning, "RETENTION", timedelta(0))
    ledger = await Bucket.open(bus, "jobs", LedgerEntry)
    tallies = await Bucket.open(bus, "live_scores", LiveTally)
    for name in ("ended", "live"):
        await Job(bus, ledger, new_event(deployed(name), "test"), Stage.STRESS).claim(1)
        await tallies.put(f"{name}.1", LiveTally(method="m"))
    await tear_down(bus, "ended")

    async def is_pruned():
        return await messages_in(bus, "jobs") == 1

    settings = settings.model_copy(update={"artifact_retention": 0.1})  # The collector then looks often.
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


async def test_pruning_spares_a_key_that_is_written_meanwhile(bus, monkeypatch):
    bucket = await Bucket.open(bus, "counts", Ended)
    await bucket.put("key", Ended(through_run=1))

    async def overtaken(ended_runs, run):
        await bucket.put("key", Ended(through_run=2))
        return True

    monkeypatch.setattr(pruning, "RETENTION", timedelta(0))
    monkeypatch.setattr(EndedRuns, "has_ended", overtaken)
    await prune_ended_runs(bucket, lambda key, value: ("a_v1", 1))
    assert await bucket.read_all() == {"key": Ended(through_run=2)}


async def test_a_mirror_forgets_a_key_whose_tombstone_it_never_saw(bus, monkeypatch):
    monkeypatch.setattr(pruning, "RETENTION", timedelta(0))
    bucket = await Bucket.open(bus, "counts", Ended)
    for key in ("deleted", "kept"):
        await bucket.put(key, Ended(through_run=1))
    mirror = Mirror(bucket)
    watching = asyncio.create_task(mirror.run())
    await mirror.loaded.wait()
    await cancel_and_wait(watching)  # As in an outage.
    await bucket.delete("deleted")
    await purge_tombstones(bus)
    assert await messages_in(bus, "counts") == 1

    watching = asyncio.create_task(mirror.run())
    await eventually(lambda: list(mirror.values) == ["kept"], timeout=20)
    await bucket.delete("kept")
    await purge_tombstones(bus)
    await bucket.put("new", Ended(through_run=1))
    await eventually(lambda: "new" in mirror.values, timeout=20)
    await cancel_and_wait(watching)
