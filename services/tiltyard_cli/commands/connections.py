"""How commands reach the gateway and the bus."""

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from tiltyard import Client
from tiltyard_cli.signals import Result, run_interruptibly
from tiltyard_clients.credentials import find_connection, find_nats_url
from tiltyard_process.settings import load_settings

if TYPE_CHECKING:
    from tiltyard_service import Context


def connect(arena: str | None = None) -> Client:
    """A client for the rest of the command, whose end closes its connections."""
    settings = load_settings()
    connection = find_connection(settings)
    return Client(connection.url, connection.api_key, timeout=2 * settings.chat_timeout + 30, arena=arena)


def run_with_bus(command: Callable[["Context"], Awaitable[Result]]) -> Result:
    """Run one of the operator's commands, with a connection to the bus."""
    from tiltyard_bus import Bus
    from tiltyard_service import Context
    from tiltyard_service.logs import configure_logging

    settings = load_settings()
    url = find_nats_url(settings)

    async def main() -> Result:
        async with Bus.connect(url, "operator", settings, patience=5, raising=False) as bus:
            return await command(Context(settings, bus))

    configure_logging("error", sys.stderr)
    return run_interruptibly(main())
