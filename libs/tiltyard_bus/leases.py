"""Lets one process at a time do a piece of work that no message delivers. A killed holder's lease runs out."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn, Self

from pydantic import BaseModel

from tiltyard.errors import TransientError
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.connection import Bus
from tiltyard_process.tasks import until_first_ends

FORGOTTEN_AFTER_SECONDS = 7 * 86400


class LeaseTaken(Exception):
    """Another has the lease, or has taken it over."""


class Lease(BaseModel, frozen=True):
    holder: str
    expires: float

    @property
    def is_live(self) -> bool:
        return self.expires > time.time()


class Leases:
    def __init__(self, bucket: Bucket[Lease]) -> None:
        self.bucket = bucket

    @classmethod
    async def open(cls, bus: Bus) -> Self:
        return cls(await Bucket.open(bus, "leases", Lease, ttl=FORGOTTEN_AFTER_SECONDS))

    async def is_held(self, key: str) -> bool:
        lease = await self.bucket.get(key)
        return lease is not None and lease.is_live

    async def run_holding(
        self,
        key: str,
        seconds: float,
        work: Callable[[], Coroutine[Any, Any, None]],
        on_renewal: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Do `work` under a lease, which outlives a killed holder by `seconds`. Losing it cancels the work."""
        holder = uuid.uuid4().hex

        def take(stored: Lease | None) -> Lease:
            if stored and stored.is_live and stored.holder != holder:
                raise LeaseTaken
            return Lease(holder=holder, expires=time.time() + seconds)

        def extend(stored: Lease | None, by: float = seconds) -> Lease:
            if stored is None or stored.holder != holder:
                raise LeaseTaken
            return Lease(holder=holder, expires=time.time() + by)

        async def keep_renewing() -> NoReturn:
            while True:
                await asyncio.sleep(seconds / 3)
                with suppress(TransientError):  # An outage must not cost an hour's work, and nobody can take it in one.
                    await self.bucket.change(key, extend)
                    if on_renewal:
                        await on_renewal()

        await self.bucket.change(key, take)
        try:
            await until_first_ends(work(), keep_renewing())
        finally:
            with suppress(LeaseTaken, TransientError):  # It runs out by itself.
                await self.bucket.change(key, lambda stored: extend(stored, by=-seconds))
