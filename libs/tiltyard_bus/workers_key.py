"""The key with which workers call the gateway."""

from tiltyard_bus.bus_secrets import bus_secret
from tiltyard_bus.connection import Bus


async def workers_key(bus: Bus) -> str:
    return await bus_secret(bus, "workers_key")
