"""Tells the operator how to sign in to an installation that has just started."""

import asyncio
import sys

from tiltyard import Client, TiltyardError
from tiltyard_clients.credentials import Connection

_WITHOUT_A_LINK = "To sign in to its pages, run: tiltyard open"


async def sign_in_advice(connection: Connection) -> str:
    """It holds a link only on a terminal. Any other output may be a log file, which others read."""
    if not sys.stdout.isatty():
        return _WITHOUT_A_LINK
    try:
        with Client(connection.url, connection.api_key, timeout=10) as client:
            link = await asyncio.to_thread(client.sign_in_link)  # The gateway needs this event loop to answer.
    except TiltyardError:  # That is no reason to stop the services, and `tiltyard open` will show the cause.
        return _WITHOUT_A_LINK
    return f"This link signs you in to its pages once, and `tiltyard open` gives another: {link}"
