"""Writes out the permanent streams: what they hold, or what arrives."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from tiltyard.errors import TransientError
from tiltyard.event_feed import POLL_SECONDS
from tiltyard_bus import Bus
from tiltyard_bus.export_format import as_event
from tiltyard_bus.history import PERMANENT_STREAMS, EventFilter, last_sequence, read_batches
from tiltyard_bus.streams import Stream
from tiltyard_cli.output.terminal import print_json_lines


async def export_events(bus: Bus, event_filter: EventFilter) -> dict[Stream, int]:
    """Write the life cycle, then the votes, and return the sequence number at which each ended."""
    # The votes' end is taken last, so that every rating in the export has its votes there too.
    ends = {stream: await last_sequence(bus, stream) for stream in PERMANENT_STREAMS}
    total = sum(ends.values())
    for stream, end in ends.items():
        async for messages in read_batches(bus, stream, through=end):
            print_json_lines([as_event(message, total) for message in messages if event_filter.matches(message)])
    return ends


async def tail_events(bus: Bus, event_filter: EventFilter) -> None:
    """Write events as they arrive. This outlasts an outage, and ends only once the filter's `until` has passed."""
    if event_filter.reaches_back:
        positions = await export_events(bus, event_filter)
    else:
        positions = {stream: await last_sequence(bus, stream) for stream in PERMANENT_STREAMS}
    while True:
        is_last_look = event_filter.until and datetime.now(UTC) >= event_filter.until
        with suppress(TransientError):
            for stream in PERMANENT_STREAMS:
                if await last_sequence(bus, stream) <= positions[stream]:
                    continue  # Reading would have NATS make a consumer at each look.
                async for messages in read_batches(bus, stream, after=positions[stream]):
                    print_json_lines([as_event(message) for message in messages if event_filter.matches(message)])
                    positions[stream] = messages[-1].sequence
            if is_last_look:
                return
        await asyncio.sleep(POLL_SECONDS)
