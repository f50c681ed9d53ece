"""Removes the artifacts that no live run has needed for the retention period, and what ended runs left unfinished."""

import time
from functools import partial

import structlog

from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.staging import clear_staging, staged_runs
from tiltyard_artifacts.usage import ArtifactUsage, UsageRegistry
from tiltyard_bus.buckets import Mirror
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_service import Context
from tiltyard_tasks import Wakeup, keep_doing, until_first_ends

log = structlog.get_logger()


async def collect(context: Context, artifacts: Artifacts) -> None:
    wakeup, retention = Wakeup(), context.settings.artifact_retention
    uses, ended = await UsageRegistry.open(context.bus), await EndedRuns.open(context.bus, wakeup.ring)
    known = Mirror(uses.bucket, wakeup.ring)

    def review(keep_for: float, use: ArtifactUsage | None) -> ArtifactUsage:
        return (use or ArtifactUsage()).reviewed(ended.seen_to_end, time.time(), keep_for)

    async def once() -> None:
        for run in filter(ended.seen_to_end, staged_runs(context.settings)):
            await clear_staging(context.settings, run)
        for key, use in list(known.values.items()):
            if not use.removing and (reviewed := review(retention, use)) == use:
                continue
            unfinished = not use.removing and not reviewed.runs and await artifacts.manifest(key) is None
            if (await uses.bucket.change(key, partial(review, 0 if unfinished else retention))).removing:
                await artifacts.remove(key)
                await uses.bucket.delete(key)
                log.info("Removed an unused artifact", artifact=key)
        await wakeup.wait(at_most=min(max(retention / 10, 0.5), 60))

    await until_first_ends(known.run(), ended.mirror.run(), keep_doing("remove unused artifacts", once))
