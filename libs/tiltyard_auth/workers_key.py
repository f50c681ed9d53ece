"""The key with which workers call the gateway."""

import secrets

from pydantic import BaseModel

from tiltyard_bus.buckets import Bucket
from tiltyard_bus.connection import Bus


class _Secret(BaseModel):
    value: str


async def workers_key(bus: Bus) -> str:
    """Read the key, making it on first use. Whoever may use the bus may read it, so it needs no setting."""
    bucket = await Bucket.open(bus, "secrets", _Secret)
    secret = await bucket.change("workers_key", lambda stored: stored or _Secret(value=secrets.token_urlsafe(32)))
    return secret.value
