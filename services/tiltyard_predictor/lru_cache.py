"""Keeps loaded things in memory up to a limit, and unloads those that were used longest ago."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar


class Sized(Protocol):
    @property
    def size_bytes(self) -> int: ...


Value = TypeVar("Value", bound=Sized)


@dataclass
class _Entry(Generic[Value]):
    loading: asyncio.Future[Value]
    resources: AsyncExitStack
    users: int = 0
    is_wanted: bool = True

    @property
    def has_failed(self) -> bool:
        return self.loading.done() and self.loading.exception() is not None

    @property
    def size_bytes(self) -> int:
        return self.loading.result().size_bytes if self.loading.done() and not self.has_failed else 0


class LruCache(Generic[Value]):
    """Nothing is unloaded while it is in use, and the latest stays even if it is over the limit by itself."""

    def __init__(self, max_bytes: float) -> None:
        self._max_bytes = max_bytes
        self._entries: dict[str, _Entry[Value]] = {}  # The least recently used first.

    @asynccontextmanager
    async def use(self, key: str, load: Callable[[AsyncExitStack], Awaitable[Value]]) -> AsyncIterator[Value]:
        """Callers that come together share one load. What it puts on the stack is closed when it is unloaded."""
        entry = self._entries.pop(key, None)
        if entry is None:
            resources = AsyncExitStack()
            entry = _Entry(asyncio.ensure_future(load(resources)), resources)
        self._entries[key] = entry
        entry.users += 1
        entry.is_wanted = True
        try:
            value = await asyncio.shield(entry.loading)
            await self._evict()
            yield value
        finally:
            entry.users -= 1
            await self._evict()

    async def forget(self, key: str) -> None:
        if entry := self._entries.get(key):
            entry.is_wanted = False
            await self._evict()

    async def shrink_to(self, max_bytes: float) -> bool:
        """Unloads what is idle until the rest takes no more, and says whether it does."""
        await self._evict(max_bytes)
        return self._size_bytes <= max_bytes

    @property
    def _size_bytes(self) -> int:
        return sum(entry.size_bytes for entry in self._entries.values())

    async def _evict(self, max_bytes: float = math.inf) -> None:
        while key := self._next_to_evict(min(max_bytes, self._max_bytes)):
            await asyncio.shield(self._entries.pop(key).resources.aclose())

    def _next_to_evict(self, max_bytes: float) -> str | None:
        is_over_limit = self._size_bytes > max_bytes
        latest = next(reversed(self._entries), None)
        for key, entry in self._entries.items():
            is_idle = entry.loading.done() and not entry.users
            if is_idle and (entry.has_failed or not entry.is_wanted or (is_over_limit and key != latest)):
                return key
        return None
