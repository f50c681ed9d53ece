"""Takes `submission.deployed` and `service.ready`. Emits `service.requested`, `.released` and `score.latency`."""

import math
import time
from functools import partial

from tiltyard.errors import PermanentError
from tiltyard.events import Latency, LatencyScored, ServiceReady, ServiceReleased, ServiceRequested, SubmissionDeployed
from tiltyard.records import Record, Stage
from tiltyard.validation import validate
from tiltyard_bus import Job, Reaction
from tiltyard_clients.gateway import ChatResult, GatewayClient, open_gateway
from tiltyard_profiler.latency import LEVELS, TARGET_SECONDS, describe, summarize, throughput_at_target
from tiltyard_profiler.workload import long_chat
from tiltyard_service import Context
from tiltyard_tasks import all_of


async def run(context: Context) -> None:
    def wanted(deployed: SubmissionDeployed) -> bool:
        """A blend or a function has no replica, and an outside endpoint is not ours to load."""
        return context.settings.profile_requests > 0 and deployed.submission_type == "basic"

    async with open_gateway(context) as gateway:
        await context.react(
            Reaction(SubmissionDeployed, Stage.PROFILE, request_replica, when=wanted),
            Reaction(
                ServiceReady,
                Stage.PROFILE,
                partial(profile, context, gateway),
                when=lambda ready: ready.role == "profiler",
                abandon=partial(release, context),
                starts_stage=False,
            ),
        )


async def request_replica(deployed: SubmissionDeployed, job: Job) -> None:
    await job.emit(ServiceRequested(**deployed.same_run()))


async def release(context: Context, ready: ServiceReady) -> None:
    await context.bus.emit(ServiceReleased(**ready.same_run()))


async def profile(context: Context, gateway: GatewayClient, ready: ServiceReady, job: Job) -> None:
    if ready.shared:
        await job.log("There is no room for a replica, so the serving one is measured, with its other traffic.")
    record = validate(Record, (await gateway.send("GET", f"/models/{ready.submission_id}")).json(), lenient=True)
    levels = [Latency.model_validate(level) for level in job.saved.get("levels", [])]
    for clients in (count for count in LEVELS[len(levels) :] if count <= context.settings.predictor_queue):
        if levels and levels[-1].latency_mean > TARGET_SECONDS:
            break
        each = math.ceil(context.settings.profile_requests / clients)
        answers, elapsed = await gateway.in_turn(
            partial(_load, gateway, ready, record.max_input_tokens or 0, clients, each)
        )
        if failure := next((answer.failure for answer in answers if answer.failure), None):
            if not levels:
                raise PermanentError(f"A request failed, with no other under way: {failure}")
            await job.log(f"Stopped at {clients} at once, where a request failed: {failure}", "WARNING")
            break
        levels.append(summarize(clients, [answer.seconds for answer in answers], elapsed))
        await job.save(levels=[level.model_dump() for level in levels])
        await job.log(describe(levels[-1]))
    figures = {"latencies": levels, "throughput_3p7s": throughput_at_target(levels), "shared": ready.shared}
    await job.emit(LatencyScored(**ready.same_run(), **figures, gpu_counts=ready.gpu_counts, cpu=ready.cpu))
    await release(context, ready)


async def _load(
    gateway: GatewayClient, ready: ServiceReady, tokens: int, clients: int, each: int
) -> tuple[list[ChatResult], float]:
    """Every client sends its next chat as soon as it has its reply."""
    chats = [[long_chat(client * each + number, tokens) for number in range(each)] for client in range(clients)]
    send = partial(gateway.chat, ready.submission_id, replica="serving" if ready.shared else "profiler")

    async def talk(client: int) -> list[ChatResult]:
        return [await send(chat) for chat in chats[client]]

    started = time.monotonic()
    answers = await all_of(talk(client) for client in range(clients))
    return [answer for own in answers for answer in own], time.monotonic() - started
