"""One trainer's hold on a retraining. If the trainer dies, the lease runs out, and the next one takes the work."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NoReturn, Self

from tiltyard.errors import TransientError
from tiltyard.records import LogEntry
from tiltyard.states import Level
from tiltyard.training import Retraining
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.protocols.retrainings import ArenaRetrainings, Lease

MAX_LOG_ENTRIES = 60


class ClaimLost(Exception):
    """Another trainer has the work, or it is over."""


def is_free(stored: ArenaRetrainings) -> bool:
    return stored.unfinished is not None and (stored.lease is None or stored.lease.expires < time.time())


class Claim:
    def __init__(self, bucket: Bucket[ArenaRetrainings], arena: str, lease_seconds: float) -> None:
        self._bucket = bucket
        self._arena = arena
        self._lease_seconds = lease_seconds
        self._trainer = uuid.uuid4().hex
        self._stored = ArenaRetrainings()

    @property
    def retraining(self) -> Retraining:
        return self._stored.retrainings[-1]

    @property
    def attempt(self) -> int:
        return self._stored.attempts

    async def take(self) -> Self:
        def lease(stored: ArenaRetrainings | None) -> ArenaRetrainings:
            if stored is None or not is_free(stored):
                raise ClaimLost
            return stored.model_copy(update={"lease": self._new_lease(), "attempts": stored.attempts + 1})

        self._stored = await self._bucket.change(self._arena, lease)
        return self

    async def keep(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._lease_seconds / 3)
            with suppress(TransientError):  # Nobody else can take it while NATS is down.
                await self._change(lambda _: {"lease": self._new_lease()})

    async def release(self, *, counts_as_attempt: bool) -> None:
        attempts = self.attempt if counts_as_attempt else self.attempt - 1
        await self._change(lambda _: {"lease": None, "attempts": attempts})

    async def log(self, line: str, level: Level = "INFO", **changes: object) -> None:
        """Adds a line to the retraining's log, and changes its fields in the same write."""
        entry = LogEntry(timestamp=datetime.now(UTC), level=level, entry=line)

        def with_entry(stored: ArenaRetrainings) -> dict[str, object]:
            *earlier, current = stored.retrainings
            logs = [*current.logs, entry][-MAX_LOG_ENTRIES:]
            return {"retrainings": (*earlier, current.model_copy(update={"logs": logs, **changes}))}

        await self._change(with_entry)

    async def tell_progress(self, line: str) -> None:
        with suppress(TransientError):  # Training goes on while NATS is down.
            await self.log(line)

    async def _change(self, changes: Callable[[ArenaRetrainings], dict[str, object]]) -> None:
        def update(stored: ArenaRetrainings | None) -> ArenaRetrainings:
            if not (stored and stored.lease and stored.lease.trainer == self._trainer):
                raise ClaimLost
            return stored.model_copy(update=changes(stored))

        self._stored = await self._bucket.change(self._arena, update)

    def _new_lease(self) -> Lease:
        return Lease(trainer=self._trainer, expires=time.time() + self._lease_seconds)
