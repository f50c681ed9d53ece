"""Prunes the buckets that all workers share, without hiding an ended run from those who still have to clean up."""

from tiltyard.events import RunEvent
from tiltyard_artifacts.staging import staged_runs
from tiltyard_artifacts.usage import UsageRegistry
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.protocols.service_registry import open_services
from tiltyard_bus.pruning import PRUNE_EVERY_SECONDS, current_horizon, prune_buckets
from tiltyard_process.tasks import keep_doing, until_first_ends
from tiltyard_service import Context

RESTORE_EVERY_SECONDS = 60


async def keep_buckets_pruned(context: Context) -> None:
    ended_runs = await EndedRuns.open(context.bus)
    services = await open_services(context.bus)
    registry = await UsageRegistry.open(context.bus)

    async def runs_with_resources() -> list[RunEvent]:
        """Those with a staging folder, a service or a claim on an artifact. Each goes when its run is marked."""
        runs = staged_runs(context.settings)
        runs += (await services.read_all()).values()
        for usage in (await registry.bucket.read_all()).values():
            runs += usage.runs
        return runs

    async def prune() -> None:
        in_use = {run.submission_id for run in await runs_with_resources()}
        await prune_buckets(context.bus, current_horizon(), keep_marks_of=in_use)

    async def restore_marks() -> None:
        """A process that was paused for longer than marks are kept may leave something behind when it wakes."""
        await ended_runs.restore_marks(await runs_with_resources())

    await until_first_ends(
        keep_doing("prune the buckets", prune, pause=PRUNE_EVERY_SECONDS),
        keep_doing("restore the marks of ended runs", restore_marks, pause=RESTORE_EVERY_SECONDS),
    )
