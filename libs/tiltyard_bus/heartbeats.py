"""Signs of life from work in hand, by which the manager tells slow or queued work from stalled work. None is kept."""

from contextlib import suppress

from tiltyard.errors import TransientError
from tiltyard.states import Stage
from tiltyard_bus.connection import Bus

SUBJECT = "tiltyard.working"


async def send_heartbeat(bus: Bus, submission_id: str, stage: Stage) -> None:
    with suppress(TransientError), bus.connected():
        await bus.nats.publish(SUBJECT, f"{stage} {submission_id}".encode())
