"""Writes out the permanent streams: what they hold, or what arrives."""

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
from tiltyard_process.tasks import keep_doing, until_first_ends

Write = Callable[[list[dict[str, Any]]], None]


async def export_events(bus: Bus, event_filter: EventFilter, write: Write) -> dict[Stream, int]:
    """Write the life cycle, then the votes, and return the sequence number at which each ended."""
    # The votes' end is taken last, so that every rating in the export has its votes there too.
    ends = {stream: await last_sequence(bus, stream) for stream in PERMANENT_STREAMS}
    total = sum(ends.values())
    for stream, end in ends.items():
        async for messages in read_batches(bus, stream, through=end):
            write([as_event(message, total) for message in messages if event_filter.matches(message)])
    return ends


async def tail_events(bus: Bus, event_filter: EventFilter, write: Write) -> None:
    """Write events as they arrive. This outlasts an outage, and ends only once the filter's `until` has passed."""
    if event_filter.reaches_back:
        positions = await export_events(bus, event_filter, write)
    else:
        positions = {stream: await last_sequence(bus, stream) for stream in PERMANENT_STREAMS}
    arrived: asyncio.Queue[list[dict[str, Any]]] = asyncio.Queue(8)

    async def read(stream: Stream) -> None:
        async with open_ordered_consumer(bus, stream.name, after=positions[stream]) as consumer:
            while True:
                messages = await consumer.next_batch(wait=1)
                if messages:
                    positions[stream] = messages[-1].sequence
                await arrived.put([as_event(message) for message in messages if event_filter.matches(message)])

    async def write_arrivals() -> None:
        while True:
            events = await arrived.get()
            if not events and event_filter.until and datetime.now(UTC) >= event_filter.until:
                return
            write(events)

    readers = [keep_doing(f"read {stream.name}", partial(read, stream)) for stream in PERMANENT_STREAMS]
    await until_first_ends(write_arrivals(), *readers)
