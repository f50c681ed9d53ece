"""Waits out an outage of NATS, the store or Kubernetes, which is no fault of a model's."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tiltyard.errors import TransientError
from tiltyard_process.progress import LogCallback

Result = TypeVar("Result")

FAILURES_BEFORE_NOTICE = 3


async def through_outage(call: Callable[[], Awaitable[Result]], log: LogCallback | None = None) -> Result:
    failures = 0
    while True:
        try:
            return await call()
        except TransientError as error:
            failures += 1
            if log and failures == FAILURES_BEFORE_NOTICE:
                await log(f"{error}. Waiting for it.")
        await asyncio.sleep(1)
