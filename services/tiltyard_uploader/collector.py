"""Removes the artifacts that no live run has needed for the retention period."""

import time

import structlog

from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.uses import Use, Uses
from tiltyard_bus.buckets import Mirror
from tiltyard_bus.runs import EndedRuns
from tiltyard_service import Context
from tiltyard_tasks import Wakeup, keep_doing, until_first_ends

log = structlog.get_logger()


async def collect(context: Context, artifacts: Artifacts) -> None:
    wakeup, retention = Wakeup(), context.settings.artifact_retention
    uses, ended = await Uses.open(context.bus), await EndedRuns.open(context.bus, wakeup.ring)
    known = Mirror(uses.bucket, wakeup.ring)

    def review(use: Use | None) -> Use:
        return (use or Use()).reviewed(ended.seen_to_end, time.time(), retention)

    async def once() -> None:
        for key, use in list(known.values.items()):
            if (use.removing or review(use) != use) and (await uses.bucket.change(key, review)).removing:
                await artifacts.remove(key)
                await uses.bucket.delete(key)
                log.info("Removed an unused artifact", artifact=key)
        await wakeup.wait(at_most=min(max(retention / 10, 0.5), 60))

    await until_first_ends(known.run(), ended.mirror.run(), keep_doing("remove unused artifacts", once))
