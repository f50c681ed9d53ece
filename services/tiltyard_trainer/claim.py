"""One attempt at a retraining. Only the latest may write to it, so a trainer that wakes from a pause spoils nothing."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from tiltyard.errors import TransientError
from tiltyard.records import LogEntry
from tiltyard.states import Level
from tiltyard.training import Retraining
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.protocols.retrainings import ArenaRetrainings

MAX_LOG_ENTRIES = 60


class ClaimLost(Exception):
    """Another trainer has the work, or it is over."""


@dataclass
class Claim:
    bucket: Bucket[ArenaRetrainings]
    retraining: Retraining
    attempt: int

    @classmethod
    async def take(cls, bucket: Bucket[ArenaRetrainings], arena: str) -> Self:
        def count_attempt(stored: ArenaRetrainings | None) -> ArenaRetrainings:
            if not (stored and stored.unfinished):
                raise ClaimLost
            return stored.model_copy(update={"attempts": stored.attempts + 1})

        stored = await bucket.change(arena, count_attempt)
        return cls(bucket, stored.retrainings[-1], stored.attempts)

    async def hand_back(self) -> None:
        """A trainer that is stopped uses up no attempt."""
        await self._change(lambda _: {"attempts": self.attempt - 1})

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
            if not (stored and stored.attempts == self.attempt and stored.retrainings[-1].id == self.retraining.id):
                raise ClaimLost
            return stored.model_copy(update=changes(stored))

        self.retraining = (await self.bucket.change(self.retraining.arena, update)).retrainings[-1]
