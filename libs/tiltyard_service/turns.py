"""Turns on the machine: only work that uses it takes one, and waiting on an outside endpoint does not."""

import asyncio
from contextlib import nullcontext

from tiltyard_service.context import Turns

NO_TURN: Turns = nullcontext()


class SharedTurn:
    """One turn for tasks that work side by side. The first to enter takes it, and the last to leave gives it up."""

    def __init__(self, turn: Turns) -> None:
        self._turn = turn
        self._holders = 0
        self._entering = asyncio.Lock()

    async def __aenter__(self) -> None:
        async with self._entering:
            if not self._holders:
                await self._turn.__aenter__()
            self._holders += 1

    async def __aexit__(self, *_: object) -> None:
        self._holders -= 1
        if not self._holders:
            await self._turn.__aexit__(None, None, None)
