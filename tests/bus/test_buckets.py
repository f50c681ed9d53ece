import asyncio

import pytest

from tests.support.waiting import eventually
from tiltyard.errors import TransientError
from tiltyard_bus import Bus
from tiltyard_bus.buckets import Bucket, Mirror
from tiltyard_bus.ended_runs import Ended
from tiltyard_bus.ordered_consumer import open_ordered_consumer
from tiltyard_bus.streams import LIFE_CYCLE
from tiltyard_process.tasks import cancel_and_wait


async def test_concurrent_changes_are_all_kept(bus):
    bucket = await Bucket.open(bus, "counts", Ended)
    add_one = lambda old: Ended(through_run=old.through_run + 1 if old else 1)  # noqa: E731
    await asyncio.gather(*(bucket.change("key", add_one) for _ in range(20)))
    assert await bucket.get("key") == Ended(through_run=20)


async def test_a_mirror_remembers_through_an_outage_and_then_catches_up(nats_server):
    first_life = nats_server.running()
    await first_life.__aenter__()
    async with Bus.connect(nats_server.url, "test") as bus:
        bucket = await Bucket.open(bus, "counts", Ended)
        await bucket.put("old", Ended(through_run=1))
        mirror = Mirror(bucket)
        task = asyncio.create_task(mirror.run())
        await mirror.loaded.wait()
        await first_life.__aexit__(None, None, None)
        await eventually(lambda: not bus.nats.is_connected)
        assert list(mirror.values) == ["old"]
        async with nats_server.running():
            await eventually(lambda: bus.nats.is_connected)
            await bucket.delete("old")
            await bucket.put("new", Ended(through_run=2))
            await eventually(lambda: list(mirror.values) == ["new"], timeout=30)
        await cancel_and_wait(task)


async def test_a_reader_that_is_ahead_of_its_stream_is_told_so(bus):
    with pytest.raises(TransientError, match="Restore the NATS data"):
        async with open_ordered_consumer(bus, LIFE_CYCLE.name, after=12):
            pass
