"""The one place where a handler's outcome becomes a decision: done, retry later, or failed for good."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import structlog

from tiltyard.errors import PermanentError, TiltyardError, TransientError
from tiltyard.events import StageFailed, StageStarted
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.jobs import Job, JobLost, Reaction
from tiltyard_process.failures import one_line
from tiltyard_process.retrying import RetryPolicy, wait_asked_by
from tiltyard_process.tasks import deadline, until_first_ends

log = structlog.get_logger()

CHECK_SECONDS = 0.5
ABANDON_SECONDS = 600
LONGEST_CAUSE = 7500
"""A cause may quote a submitted file. It must fit in an event, and with our advice in an entry of the log."""


@dataclass(frozen=True)
class AttemptOutcome:
    retry_in: float | None = None
    dead_because: str | None = None

    @property
    def label(self) -> str:
        """Its name in the log and the metrics."""
        if self.dead_because:
            return "dead"
        return "settled" if self.retry_in is None else "retried"


async def attempt(
    reaction: Reaction[Any], job: Job, ended: EndedRuns, policy: RetryPolicy, timeout: float | None
) -> AttemptOutcome:
    """Run the handler once.

    It is cancelled after `timeout` seconds, if its run ends, or if another worker takes the job, which raises JobLost.
    """
    data = job.event.data
    if await ended.has_ended(data):
        return await _abandon(reaction, job)
    if job.entry.running:
        cause = TransientError("The worker died, perhaps for lack of memory, or was cut off")
        return await _failed(reaction, job, policy, cause)
    await job.record(running=True)
    try:
        if reaction.starts_stage:
            await job.emit(StageStarted(**data.same_run(), stage=job.stage))
        async with deadline(timeout, "The attempt", setting="TILTYARD_JOB_TIMEOUT"):
            await until_first_ends(reaction.handler(data, job), _until_unwanted(job, ended))
    except JobLost:
        raise
    except Exception as error:
        if await ended.has_ended(data):  # The end may have taken its engine or its files away.
            return await _abandon(reaction, job)
        if not isinstance(error, TiltyardError):
            log.exception("A handler failed unexpectedly")
        return await _failed(reaction, job, policy, error)
    return await _abandon(reaction, job) if await ended.has_ended(data) else AttemptOutcome()


async def _until_unwanted(job: Job, ended: EndedRuns) -> None:
    """Returns soon after the run has ended, or raises JobLost. An outage alone stops nothing: nobody claims in one."""
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        with suppress(TransientError):
            await job.require_ownership()
            if await ended.has_ended(job.event.data):
                return


async def _failed(reaction: Reaction[Any], job: Job, policy: RetryPolicy, error: Exception) -> AttemptOutcome:
    cause = one_line(error)[:LONGEST_CAUSE]
    failures = job.entry.failures + 1
    permanent = isinstance(error, PermanentError)
    if not permanent and failures < policy.attempts:
        asked_for = wait_asked_by(error)
        await job.log(policy.notice(cause, failures, asked_for), "WARNING")
        await job.record(running=False, failures=failures)
        return AttemptOutcome(retry_in=policy.delay(failures, asked_for))
    reason = cause if permanent else f"{cause.rstrip('.')}. Gave up after {failures} attempts: redeploy to try again."
    await job.emit(StageFailed(**job.event.data.same_run(), stage=job.stage, reason=reason))
    await _abandon(reaction, job)
    return AttemptOutcome(dead_because=None if permanent else reason)


async def _abandon(reaction: Reaction[Any], job: Job) -> AttemptOutcome:
    if reaction.abandon:
        async with deadline(ABANDON_SECONDS, "Cleaning up"):
            await reaction.abandon(job.event.data)
    return AttemptOutcome()
