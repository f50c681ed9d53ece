"""Which runs use each artifact. Claims and removals compare-and-set one key, so neither overtakes the other."""

from collections.abc import Callable
from typing import Self

from pydantic import BaseModel

from tiltyard.errors import TransientError
from tiltyard.events import RunEvent
from tiltyard_bus import Bus
from tiltyard_bus.buckets import Bucket


class ArtifactUsage(BaseModel, frozen=True):
    runs: tuple[RunEvent, ...] = ()
    unused_since: float | None = None
    removing: bool = False

    def reviewed(self, has_ended: Callable[[RunEvent], bool], now: float, retention: float) -> "ArtifactUsage":
        if runs := tuple(run for run in self.runs if not has_ended(run)):
            return ArtifactUsage(runs=runs)
        since = self.unused_since or now
        return ArtifactUsage(unused_since=since, removing=self.removing or now - since >= retention)


class UsageRegistry:
    def __init__(self, bucket: Bucket[ArtifactUsage]) -> None:
        self.bucket = bucket

    @classmethod
    async def open(cls, bus: Bus) -> Self:
        return cls(await Bucket.open(bus, "artifact_uses", ArtifactUsage))

    async def claim(self, key: str, run: RunEvent) -> None:
        """From now until the run ends, the artifact is not removed. Claim it before looking whether it exists."""

        def add(use: ArtifactUsage | None) -> ArtifactUsage:
            if use and use.removing:
                raise TransientError(f"An old copy of the artifact {key} is being removed")
            return ArtifactUsage(runs=tuple(dict.fromkeys([*(use.runs if use else ()), RunEvent(**run.same_run())])))

        await self.bucket.change(key, add)
