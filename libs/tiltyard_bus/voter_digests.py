"""The digest that stands for a voter in events.

A voter's name is often a number, whose plain hash is undone by counting. So the digest is keyed with a salt, which is
on the bus but in no event and no export.
"""

import hmac

from tiltyard_bus.bus_secrets import bus_secret
from tiltyard_bus.connection import Bus


async def voter_salt(bus: Bus) -> str:
    return await bus_secret(bus, "voter_salt")


def salted_digest(name: str, salt: str) -> str:
    return hmac.new(salt.encode(), name.encode(), "sha256").hexdigest()[:32]
