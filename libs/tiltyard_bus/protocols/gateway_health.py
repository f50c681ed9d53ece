"""What the gateways tell each other of the models' health. It goes outside any stream, so none of it is stored."""

from typing import Literal

from pydantic import BaseModel, NonNegativeFloat, NonNegativeInt

SUBJECT = "tiltyard.health"

Verdict = Literal["unknown", "healthy", "failing"]


class RunView(BaseModel, frozen=True, allow_inf_nan=False):
    """What one gateway has seen of one run: its verdict, and how its recent chats went."""

    verdict: Verdict
    replies: NonNegativeInt
    failures: NonNegativeInt
    reply_seconds: NonNegativeFloat
    """Of all the replies together."""


class ArenaView(BaseModel, frozen=True):
    """Who gave one gateway's recent replies in one arena."""

    replies: NonNegativeInt
    by_stand_in: dict[str, NonNegativeInt]


class GatewayView(BaseModel, frozen=True):
    gateway: str
    """A random name, which lasts as long as the process."""
    runs: dict[str, RunView]
    """By `service_key`."""
    arenas: dict[str, ArenaView] = {}
