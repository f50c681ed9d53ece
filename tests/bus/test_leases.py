import asyncio

import pytest

from tests.support.waiting import eventually
from tiltyard_bus import Bus
from tiltyard_bus.leases import Lease, Leases, LeaseTaken
from tiltyard_process.tasks import cancel_and_wait


async def nothing():
    pass


async def test_of_many_who_ask_at_once_one_works_and_its_end_frees_the_lease(bus):
    leases, finish = await Leases.open(bus), asyncio.Event()
    asking = [asyncio.create_task(leases.run_holding("key", 600, finish.wait)) for _ in range(8)]
    await eventually(lambda: sum(task.done() for task in asking) == 7)
    assert await leases.is_held("key") and not await leases.is_held("other")
    finish.set()
    outcomes = await asyncio.gather(*asking, return_exceptions=True)
    assert sum(isinstance(outcome, LeaseTaken) for outcome in outcomes) == 7
    assert not await leases.is_held("key")


async def test_a_lease_is_renewed_while_its_holder_lives_and_runs_out_once_that_is_killed(bus, nats_url):
    leases, renewals = await Leases.open(bus), asyncio.Queue()

    async def is_free():
        return not await leases.is_held("key")

    async with Bus.connect(nats_url, "doomed") as doomed:
        own = await Leases.open(doomed)
        holding = asyncio.create_task(own.run_holding("key", 0.3, asyncio.Event().wait, lambda: renewals.put(None)))
        await renewals.get()
        first = await leases.bucket.get("key")
        await eventually(lambda: renewals.qsize() > 2)
        assert (await leases.bucket.get("key")).expires > first.expires
        await doomed.nats.close()
        await eventually(is_free)
        await leases.run_holding("key", 600, nothing)
        await cancel_and_wait(holding)


async def test_a_holder_that_was_taken_over_stops_and_leaves_the_new_lease_alone(bus):
    leases, heirs = await Leases.open(bus), Lease(holder="heir", expires=2**40)

    async def overtaken():
        await leases.bucket.put("key", heirs)
        await asyncio.Event().wait()

    with pytest.raises(LeaseTaken):
        await leases.run_holding("key", 0.03, overtaken)
    assert await leases.bucket.get("key") == heirs


async def test_an_old_lease_leaves_nothing_in_its_bucket(bus, monkeypatch):
    async def is_empty():
        return not (await bus.jetstream.stream_info(leases.bucket.stream)).state.messages

    monkeypatch.setattr("tiltyard_bus.leases.FORGOTTEN_AFTER_SECONDS", 0.2)
    leases = await Leases.open(bus)
    await leases.run_holding("over", 600, nothing)
    await eventually(is_empty, timeout=20)
