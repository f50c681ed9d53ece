"""Tests wait on conditions, never on the clock."""

import asyncio
import inspect
import time


async def eventually(condition, timeout=120):
    """The first truthy value of `condition()`, which may be async."""
    began = time.monotonic()
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        waited = time.monotonic() - began
        assert waited < timeout, f"still false after {timeout} s: {inspect.getsource(condition).strip()}"
        # Asking costs the processor time that the awaited work needs, so a long wait asks less often.
        await asyncio.sleep(min(0.04 + waited / 5, 0.25))
