"""The retrainings that the gateway asks for and the trainer does, in a bucket with one key for each arena.

Compare-and-set on that key allows an arena one at a time. What must last is in the challenger's submission, and so in
the event stream.
"""

from pydantic import BaseModel

from tiltyard.training import Retraining
from tiltyard_bus import Bus
from tiltyard_bus.buckets import Bucket

KEPT = 20


class ArenaRetrainings(BaseModel, frozen=True):
    retrainings: tuple[Retraining, ...] = ()
    """Oldest first. Only the last may be unfinished."""
    attempts: int = 0
    """At the last one."""

    @property
    def unfinished(self) -> Retraining | None:
        return next((retraining for retraining in self.retrainings if not retraining.is_over), None)

    def find(self, retraining_id: str) -> Retraining | None:
        return next((retraining for retraining in self.retrainings if retraining.id == retraining_id), None)

    def followed_by(self, retraining: Retraining) -> "ArenaRetrainings":
        return ArenaRetrainings(retrainings=(*self.retrainings, retraining)[-KEPT:])


async def open_retrainings(bus: Bus) -> Bucket[ArenaRetrainings]:
    return await Bucket.open(bus, "retrainings", ArenaRetrainings)
