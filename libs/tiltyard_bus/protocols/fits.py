"""How the gateway asks the rater, which alone fits ratings, for what no event announces.

That is the difference between two models, with its interval, and the ratings after a control for length.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, TypeAdapter

from tiltyard.errors import TransientError
from tiltyard.ratings import Control, Difference, VoteKind
from tiltyard_bus.connection import Bus
from tiltyard_bus.request_reply import Question

NAMES_IN_A_QUERY = 1000
"""The answer for so many fits in a message."""


class FitQuery(BaseModel, frozen=True):
    """With a `reference` it asks for each model's difference from that one, and else for its controlled rating."""

    arena: str
    kind: VoteKind
    control: Control | None
    names: list[str] = []
    reference: str | None = None


class Controlled(BaseModel, frozen=True):
    """The counts are of the battles that it rests on, which are those with two replies."""

    rating: float
    low: float
    high: float
    group: str
    battles: int
    wins: int
    ties: int


FIT = Question("fit", "rater", FitQuery, dict[str, Any])
_DIFFERENCES = TypeAdapter(dict[str, Difference])
_CONTROLLED = TypeAdapter(dict[str, Controlled])


class Fits:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._one_at_a_time = asyncio.Lock()  # The rater drops queries that pile up.

    async def controlled(
        self, arena: str, kind: VoteKind, names: Sequence[str], control: Control
    ) -> dict[str, Controlled]:
        return _CONTROLLED.validate_python(await self._ask(FitQuery(arena=arena, kind=kind, control=control), names))

    async def differences(
        self, arena: str, kind: VoteKind, names: Sequence[str], reference: str, control: Control | None = None
    ) -> dict[str, Difference]:
        """There are none while the rater is away. They decide nothing, so a page is better shown without them."""
        query = FitQuery(arena=arena, kind=kind, control=control, reference=reference)
        try:
            return _DIFFERENCES.validate_python(await self._ask(query, names))
        except TransientError:
            return {}

    async def _ask(self, query: FitQuery, names: Sequence[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for start in range(0, len(names), NAMES_IN_A_QUERY):
            part = query.model_copy(update={"names": list(names[start : start + NAMES_IN_A_QUERY])})
            async with self._one_at_a_time:
                found |= await FIT.ask(self._bus, part)
        return found
