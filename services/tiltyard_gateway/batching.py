"""Does the work of the requests that arrive together in one go, and one batch at a time.

With a query for each, a burst of requests would keep the machine too busy to answer them.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

LARGEST_BATCH = 256


class Batcher(Generic[Item, Result]):
    def __init__(self, work: Callable[[list[Item]], Awaitable[Sequence[Result]]]) -> None:
        """`work` gives a result for each item, in their order. If it fails, so does each of them."""
        self._work = work
        self._working = asyncio.Lock()
        self._open: tuple[list[Item], asyncio.Task[Sequence[Result]]] | None = None

    async def add(self, item: Item) -> Result:
        if self._open is None or len(self._open[0]) == LARGEST_BATCH:
            new: list[Item] = []
            self._open = new, asyncio.create_task(self._run(new))
        items, running = self._open
        place = len(items)
        items.append(item)
        return (await asyncio.shield(running))[place]  # One caller who hangs up must not cancel it for the others.

    async def _run(self, items: list[Item]) -> Sequence[Result]:
        async with self._working:
            if self._open and self._open[0] is items:
                self._open = None  # Whoever comes from now on joins the next batch.
            return await self._work(items)
