"""Secrets that are kept on the bus. Whoever may use the bus may read them, so they need no setting."""

import secrets

from pydantic import BaseModel

from tiltyard_bus.buckets import Bucket
from tiltyard_bus.connection import Bus


class _Secret(BaseModel):
    value: str


async def bus_secret(bus: Bus, name: str) -> str:
    """Read a secret, making it on first use. Of two processes that race, both get the winner's."""
    bucket = await Bucket.open(bus, "secrets", _Secret)
    secret = await bucket.change(name, lambda stored: stored or _Secret(value=secrets.token_urlsafe(32)))
    return secret.value
