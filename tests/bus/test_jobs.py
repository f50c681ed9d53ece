"""A job has one owner, whoever else believes that it has the job."""

import asyncio

import pytest

from tests.support.installation import bodies
from tests.support.waiting import eventually
from tests.support.workers import DURABLE, Handler, deployed, relayed, settled, worker
from tiltyard.events import StressPassed, new_event
from tiltyard.states import Stage
from tiltyard_bus import Job
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.jobs import JobLost, LedgerEntry
from tiltyard_bus.streams import LIFE_CYCLE


async def test_a_worker_that_was_cut_off_stops_when_it_comes_back_and_leaves_the_job_alone(bus, nats_url):
    late, successor, abandoned = Handler(blocked=True), Handler(blocked=True), asyncio.Queue()
    async with relayed(nats_url) as (url, flowing), worker(url, late, ack_wait=1, abandon=abandoned.put):
        await bus.emit(deployed())
        await eventually(lambda: late.calls)
        flowing.clear()
        async with worker(nats_url, successor, ack_wait=1):
            await eventually(lambda: successor.calls)
            flowing.set()
            await eventually(lambda: late.cancelled, timeout=20)
            assert (await bus.jetstream.consumer_info(LIFE_CYCLE.name, DURABLE)).num_ack_pending == 1
            successor.go.set()
            await settled(bus)
    assert (len(late.calls), len(successor.calls), successor.cancelled, abandoned.qsize()) == (1, 1, 0, 0)
    assert len(await bodies(bus, "stress.passed")) == 1


async def test_a_job_that_was_taken_over_can_neither_write_nor_publish_nor_be_taken_back(bus):
    ledger = await Bucket.open(bus, "jobs", LedgerEntry)
    event = new_event(deployed(), "test")
    first, second, stale = (Job(bus, ledger, event, Stage.STRESS) for _ in range(3))
    assert await first.claim(7, delivery=1)
    assert await second.claim(7, delivery=3)
    await second.record(running=True, saved={"shard": 2})
    passed = StressPassed(**event.data.same_run(), rounds=[])
    for step in (first.save(shard=9), first.log("Hello"), first.emit(passed), stale.claim(7, delivery=2)):
        with pytest.raises(JobLost):
            await step
    assert await ledger.get(second.key) == second.entry
    assert (await bus.jetstream.stream_info(LIFE_CYCLE.name)).state.messages == 0
