"""Removes the artifacts that no live run has needed for the retention period, and what ended runs left unfinished.

What a rollback would serve is kept. Only the manager knows that, so nothing whole is removed while it is down.
"""

import math
import time
from functools import partial

import structlog

from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.staging import clear_staging, staged_runs
from tiltyard_artifacts.usage import ArtifactUsage, UsageRegistry
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.protocols.questions import IS_KEPT_FOR_ROLLBACK
from tiltyard_process.tasks import Wakeup, keep_doing, pause_for, until_first_ends
from tiltyard_service import Context

log = structlog.get_logger()


async def collect_garbage(context: Context, artifacts: Artifacts) -> None:
    """Collect whenever a run ends, and about ten times in a retention period."""
    retention = context.settings.artifact_retention
    wakeup = Wakeup()
    registry = await UsageRegistry.open(context.bus)
    ended_runs = await EndedRuns.open(context.bus, wakeup.ring)

    def review(keep_for: float, usage: ArtifactUsage | None) -> ArtifactUsage:
        return (usage or ArtifactUsage()).reviewed(ended_runs.seen_to_end, time.time(), keep_for)

    async def remove_if_unused(key: str, usage: ArtifactUsage) -> None:
        # The usage may have changed since it was read, so the change removes nothing unless this pass has cleared it.
        keep_for = math.inf
        if not usage.removing:
            reviewed = review(retention, usage)
            if reviewed == usage:
                return
            if not reviewed.runs and await artifacts.manifest(key) is None:
                keep_for = 0  # Its upload never finished, so no later run can reuse it.
            elif reviewed.removing and not await IS_KEPT_FOR_ROLLBACK.ask(context.bus, key):
                keep_for = retention
        stored = await registry.bucket.change(key, partial(review, keep_for))
        if stored.removing:
            await artifacts.remove(key)
            await registry.bucket.delete(key)
            log.info("Removed an unused artifact", artifact=key)

    async def collect_and_wait() -> None:
        for run in staged_runs(context.settings):
            if ended_runs.seen_to_end(run):
                await clear_staging(context.settings, run)
        for key, usage in (await registry.bucket.read_all()).items():
            await remove_if_unused(key, usage)
        await wakeup.wait(at_most=pause_for(retention))

    await until_first_ends(ended_runs.mirror.run(), keep_doing("remove unused artifacts", collect_and_wait))
