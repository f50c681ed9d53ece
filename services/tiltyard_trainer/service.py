"""Takes the retrainings that the gateway notes in their bucket, one at a time. Emits nothing.

Training is no stage of a submission, so it does not use the runner. Its challenger is entered through the gateway.
"""

import asyncio
from contextlib import suppress
from functools import partial

import structlog

from tiltyard.errors import PermanentError, TiltyardError, TransientError
from tiltyard_artifacts import open_artifacts
from tiltyard_artifacts.usage import UsageRegistry
from tiltyard_bus.buckets import Bucket, Mirror
from tiltyard_bus.leases import Leases, LeaseTaken
from tiltyard_bus.protocols.retrainings import ArenaRetrainings, open_retrainings
from tiltyard_clients.gateway import open_gateway
from tiltyard_process.failures import one_line
from tiltyard_process.retrying import RetryPolicy
from tiltyard_process.tasks import Wakeup, keep_doing, until_first_ends
from tiltyard_service import Context
from tiltyard_trainer.claim import Claim, ClaimLost
from tiltyard_trainer.held_out import Declined
from tiltyard_trainer.retrainer import Retrainer

log = structlog.get_logger()


async def run(context: Context) -> None:
    settings = context.settings
    bucket = await open_retrainings(context.bus)
    leases = await Leases.open(context.bus)
    wakeup = Wakeup()
    by_arena = Mirror(bucket, wakeup.ring)
    policy = RetryPolicy(settings.attempts, settings.retry_delay)
    async with open_gateway(context) as gateway, open_artifacts(settings) as artifacts:
        retrainer = Retrainer(context, gateway, artifacts, await UsageRegistry.open(context.bus))

        async def work_and_wait() -> None:
            for arena in [name for name, stored in by_arena.values.items() if stored.unfinished]:
                work = partial(_work_on, bucket, arena, retrainer, policy)
                with suppress(LeaseTaken, ClaimLost):
                    await leases.run_holding(f"retraining.{arena}", settings.ack_wait, work)
            await wakeup.wait(at_most=settings.ack_wait / 3)

        context.started.set()
        await until_first_ends(by_arena.run(), keep_doing("retrain", work_and_wait))


async def _work_on(bucket: Bucket[ArenaRetrainings], arena: str, retrainer: Retrainer, policy: RetryPolicy) -> None:
    claim = await Claim.take(bucket, arena)
    try:
        await _attempt(claim, retrainer, policy)
    except asyncio.CancelledError:
        with suppress(ClaimLost, TransientError):
            await claim.hand_back()
        raise
    if claim.retraining.is_over:
        await retrainer.release_artifact(claim.retraining)


async def _attempt(claim: Claim, retrainer: Retrainer, policy: RetryPolicy) -> None:
    if claim.attempt > policy.attempts:
        advice = "If it ran out of memory, lower TILTYARD_REWARD_MAX_PAIRS."
        await claim.log(f"The trainer died in each of {policy.attempts} attempts. {advice}", "ERROR", state="failed")
        return
    is_first = claim.retraining.state == "queued"
    await claim.log("Fetching the arena's pairs." if is_first else "Beginning again.", state="running")
    try:
        await retrainer.retrain(claim)
    except ClaimLost:
        raise
    except Declined as reason:
        await claim.log(f"Nothing is entered. {reason}", "WARNING", state="declined")
    except Exception as error:
        if not isinstance(error, TiltyardError):
            log.exception("A retraining broke off")
        if isinstance(error, PermanentError) or claim.attempt >= policy.attempts:
            await claim.log(one_line(error), "ERROR", state="failed")
            return
        delay = policy.delay(claim.attempt)
        await claim.log(policy.notice(one_line(error), claim.attempt, delay), "WARNING")
        await asyncio.sleep(delay)
