import asyncio
from queue import Queue

import psutil
import pytest

from tiltyard_process.rpc_client import share_remote


def workers():
    return [child for child in psutil.Process().children() if "queue:Queue" in child.cmdline()]


async def test_users_share_one_process_which_outlasts_a_cancelled_call_and_ends_with_the_last_of_them():
    async with share_remote(Queue) as staying:
        async with share_remote(Queue) as leaving:
            await leaving.call(Queue.put, "shared")
            assert (await staying.call(Queue.get), len(workers())) == ("shared", 1)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(leaving.call(Queue.get), 0.01)  # The queue is empty, so this never ends.
        assert await staying.call(Queue.qsize) == 0
    assert workers() == []
