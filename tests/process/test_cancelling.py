import asyncio
from contextlib import suppress

from tiltyard_bus.connection import nats_errors
from tiltyard_process.tasks import cancel_and_wait, until_first_ends


async def test_a_cancellation_that_a_library_swallows_still_ends_the_task():
    async def stubborn():
        with nats_errors(), suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        return "went on"

    task = asyncio.create_task(stubborn())
    await asyncio.sleep(0)
    await cancel_and_wait(task)
    assert task.cancelled()


async def test_a_second_cancellation_does_not_cut_a_clean_up_short():
    cleaning, go_on, cleaned = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def work():
        try:
            await asyncio.Event().wait()
        finally:
            cleaning.set()
            await go_on.wait()
            cleaned.set()

    task = asyncio.create_task(until_first_ends(work(), asyncio.sleep(0)))
    await cleaning.wait()
    task.cancel()
    await asyncio.sleep(0)
    go_on.set()
    await asyncio.wait([task])
    assert cleaned.is_set() and task.cancelled()
