"""Finds a profile that holds for a submission too: one with the same engine, adapter rank, reward model and limits."""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import partial

from tiltyard.events import Latency, LatencyScored, RunEvent
from tiltyard.records import Record
from tiltyard.states import Stage
from tiltyard.validation import validate
from tiltyard_clients.gateway import GatewayClient
from tiltyard_service.turns import NO_TURN

POLL_SECONDS = 1.0
LONGEST_WAIT = timedelta(minutes=15)
"""A profile that began longer ago may have stalled, and its redo needs the slot that a waiter holds."""


async def reusable_profile(gateway: GatewayClient, run: RunEvent) -> LatencyScored | None:
    """If another's is being measured, it waits for that. The one that began first never waits."""
    path = f"/models/{run.submission_id}/same_speed"
    while True:
        response = await gateway.in_turn(partial(gateway.send, "GET", path), NO_TURN)
        records = {body["submission_id"]: validate(Record, body, lenient=True) for body in response.json()}
        timings = {name: one.stages[Stage.PROFILE] for name, one in records.items() if Stage.PROFILE in one.stages}
        for name, timing in timings.items():
            if timing.state == "done" and name != run.submission_id:
                return _copy_profile(records[name], run)
        oldest = datetime.now(UTC) - LONGEST_WAIT
        running = [name for name, timing in timings.items() if timing.state == "running" and timing.started > oldest]
        first = min(running, key=lambda name: (timings[name].started, name), default=None)
        # Until the gateway shows this stage's own start, it may not show an earlier one either.
        is_behind = run.submission_id in records and run.submission_id not in timings
        if not is_behind and first in (None, run.submission_id):
            return None
        await asyncio.sleep(POLL_SECONDS / 10 if is_behind else POLL_SECONDS)


def _copy_profile(record: Record, run: RunEvent) -> LatencyScored:
    return LatencyScored(
        **run.same_run(),
        latencies=[Latency.model_validate(level) for level in record.latencies or ()],
        throughput_3p7s=record.throughput_3p7s,
        gpu_counts=record.gpu_counts,
        cpu=record.cpu,
        shared=record.profiled_on_serving_replica,
        reused=True,
    )
