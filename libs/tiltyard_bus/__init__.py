"""The bus: NATS JetStream through FastStream, and the one runner that acknowledges, retries and dead-letters."""

from tiltyard_bus.connection import Bus
from tiltyard_bus.jobs import Job, Reaction
from tiltyard_bus.runner import Runner

__all__ = ["Bus", "Job", "Reaction", "Runner"]
