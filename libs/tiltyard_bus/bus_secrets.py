"""Secrets that are kept on the bus. Whoever may use the bus may read them, so they need no setting."""

import hmac
import secrets

from pydantic import BaseModel

from tiltyard_bus.buckets import Bucket
from tiltyard_bus.connection import Bus


class _Secret(BaseModel):
    value: str


async def _secret(bus: Bus, name: str) -> str:
    """Read a secret, making it on first use. Of two processes that race, both get the winner's."""
    bucket = await Bucket.open(bus, "secrets", _Secret)
    secret = await bucket.change(name, lambda stored: stored or _Secret(value=secrets.token_urlsafe(32)))
    return secret.value


async def workers_key(bus: Bus) -> str:
    """The key with which workers call the gateway."""
    return await _secret(bus, "workers_key")


async def voter_salt(bus: Bus) -> str:
    """A voter's name is often a number, whose plain hash is undone by counting. The salt is in no event or export."""
    return await _secret(bus, "voter_salt")


def salted_digest(name: str, salt: str) -> str:
    """What stands for a voter in events."""
    return hmac.new(salt.encode(), name.encode(), "sha256").hexdigest()[:32]
