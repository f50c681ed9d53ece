"""The released names of the workers' gateway client, for stages that were written against them."""

from tiltyard_clients.gateway import ChatResult as Answer
from tiltyard_clients.gateway import GatewayClient as Gateway
from tiltyard_clients.gateway import open_gateway

__all__ = ["Answer", "Gateway", "open_gateway"]
