"""Which runs use each artifact. Claims and removals compare-and-set one key, so neither overtakes the other."""

from collections.abc import Callable
from typing import Self

from pydantic import BaseModel

from tiltyard.errors import TransientError
from tiltyard.events import RunEvent
from tiltyard_bus import Bus
from tiltyard_bus.buckets import Bucket


class ArtifactUsage(BaseModel, frozen=True):
    """The runs that need an artifact, or since when none has."""

    runs: tuple[RunEvent, ...] = ()
    unused_since: float | None = None
    removing: bool = False

    def reviewed(self, has_ended: Callable[[RunEvent], bool], now: float, retention: float) -> "ArtifactUsage":
        """Drop the runs that have ended, and mark the artifact for removal once it has been unused for `retention`."""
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
        """Keep the artifact from removal until the run ends. Claim it before looking whether it exists."""

        def add_run(usage: ArtifactUsage | None) -> ArtifactUsage:
            usage = usage or ArtifactUsage()
            if usage.removing:
                raise TransientError(f"An old copy of the artifact {key} is being removed")
            runs = [*usage.runs, RunEvent(**run.same_run())]
            return ArtifactUsage(runs=tuple(dict.fromkeys(runs)))  # Each run once, in order.

        await self.bucket.change(key, add_run)

    async def release(self, key: str, submission_id: str) -> None:
        """Withdraw a submission's claim before its run ends."""

        def drop_run(usage: ArtifactUsage | None) -> ArtifactUsage:
            usage = usage or ArtifactUsage()
            runs = tuple(run for run in usage.runs if run.submission_id != submission_id)
            return usage.model_copy(update={"runs": runs})

        await self.bucket.change(key, drop_run)
