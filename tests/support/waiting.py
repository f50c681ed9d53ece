"""Tests wait on conditions, never on the clock."""

import asyncio
import inspect
import time


async def eventually(condition, timeout=120):
    """The first truthy value of `condition()`, which may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"still false after {timeout} s: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.02)
