"""Writes out the lasting streams: what they hold, or what arrives."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from tiltyard_bus import Bus
from tiltyard_bus.export_format import as_event
from tiltyard_bus.history import PERMANENT_STREAMS, EventFilter, last_sequence, read_batches
from tiltyard_bus.ordered_consumer import open_ordered_consumer
from tiltyard_bus.streams import Stream
from tiltyard_tasks import keep_doing, until_first_ends

Write = Callable[[list[dict[str, Any]]], None]


async def export(bus: Bus, wanted: EventFilter, write: Write) -> dict[Stream, int]:
    """The life cycle, then the votes. Returns where each ended."""
    # The votes' end is taken last, so that every rating in the export has its votes there too.
    ends = {stream: await last_sequence(bus, stream) for stream in PERMANENT_STREAMS}
    for stream, end in ends.items():
        async for messages in read_batches(bus, stream, through=end):
            write([as_event(message, sum(ends.values())) for message in messages if wanted.matches(message)])
    return ends


async def tail(bus: Bus, wanted: EventFilter, write: Write) -> None:
    """It outlasts an outage, and ends only once `wanted.until` has passed."""
    if wanted.since or wanted.submission_id or wanted.until:
        positions = await export(bus, wanted, write)
    else:
        positions = {stream: await last_sequence(bus, stream) for stream in PERMANENT_STREAMS}
    arrived: asyncio.Queue[list[dict[str, Any]]] = asyncio.Queue(8)

    async def read(stream: Stream) -> None:
        async with open_ordered_consumer(bus, stream.name, after=positions[stream]) as consumer:
            while True:
                messages = await consumer.next_batch(wait=1)
                positions[stream] = messages[-1].sequence if messages else positions[stream]
                await arrived.put([as_event(message) for message in messages if wanted.matches(message)])

    async def show() -> None:
        while (events := await arrived.get()) or not wanted.until or datetime.now(UTC) < wanted.until:
            write(events)

    await until_first_ends(
        show(), *(keep_doing(f"read {stream.name}", partial(read, stream)) for stream in PERMANENT_STREAMS)
    )
