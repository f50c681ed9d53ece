import asyncio

import pytest

from tests.support.waiting import eventually
from tiltyard.errors import PermanentError
from tiltyard_deployer.placement.allocator import DeviceAllocator, NoCapacity
from tiltyard_deployer.placement.memory_estimate import MemoryEstimate
from tiltyard_modeling.hardware.discovery import Gpu
from tiltyard_process.settings import Settings

GB = 1e9


async def test_services_wait_in_order_and_leave_room_for_the_workers_and_a_profiler_never_waits():
    allocator = DeviceAllocator(Settings(), [Gpu("GPU-0", "NVIDIA L4", 24 * GB)])
    waits = asyncio.Queue()
    with pytest.raises(PermanentError, match=r"takes about 20 GB, and the largest device has 18\.8 GB"):
        await allocator.allocate("huge", MemoryEstimate(19 * GB), waits.put)
    await allocator.allocate("a", MemoryEstimate(10 * GB), waits.put)
    with pytest.raises(NoCapacity):
        allocator.allocate_replica("a-profiler", "a")
    waiting = [
        asyncio.create_task(allocator.allocate(key, MemoryEstimate(size * GB), waits.put))
        for key, size in (("b", 10), ("c", 1))
    ]
    await eventually(lambda: waits.qsize() == 2)
    assert list(allocator.placements) == ["a"] and await waits.get() == (
        "Waiting for 11 GB of memory to be free.",
        True,
    )
    await allocator.release("a")
    await asyncio.gather(*waiting)
    allocator.allocate_replica("c-profiler", "c")
    assert list(allocator.placements) == ["b", "c", "c-profiler"] and allocator.hardware("b").gpu_counts == {
        "NVIDIA L4": 1
    }


async def test_a_reward_model_waits_for_room_beside_its_engine_unless_it_could_never_fit():
    allocator = DeviceAllocator(Settings(serving_memory_gb=10), [])
    waits = asyncio.Queue()
    for key in ("own", "other"):
        await allocator.allocate(key, MemoryEstimate(3 * GB), waits.put)
    with pytest.raises(PermanentError, match="takes about 7 GB, and its engine leaves 6 GB"):
        allocator.resize_attachments("own", 7 * GB)
    waiting = asyncio.create_task(
        allocator.wait_beside_engine(lambda: allocator.resize_attachments("own", 5 * GB), waits.put)
    )
    assert (await waits.get()).needs_room and allocator.placements["own"].memory.attachment_bytes == 0
    await allocator.release("other")
    await waiting
    assert (await waits.get()).reason is None and allocator.placements["own"].memory.attachment_bytes == 5 * GB
