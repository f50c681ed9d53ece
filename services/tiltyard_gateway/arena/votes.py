"""Stores votes. A battle takes one, which is written in one transaction with the event that announces it.

Votes that arrive together share a transaction. Each is acknowledged only after its commit.
"""

import asyncio
from dataclasses import dataclass
from typing import Any, NoReturn

from pydantic import TypeAdapter
from sqlalchemy import Row, bindparam, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.battles import Sides, Vote, voter_digest
from tiltyard.events import BattleSide, BattleVoted, new_event
from tiltyard.ratings import VoteKind
from tiltyard_db import Database
from tiltyard_db.outbox import Outbox, OutboxMessage
from tiltyard_db.tables import battles
from tiltyard_gateway.auth.keys import Caller
from tiltyard_gateway.errors import Conflict, NotFound
from tiltyard_metrics import VOTES

ALREADY_VOTED = "This battle has its vote already"
LARGEST_BATCH = 256
STORED_SIDES = TypeAdapter(tuple[BattleSide, BattleSide])
"""The column `sides`: the runs behind the replies a and b."""


@dataclass(frozen=True)
class _PendingVote:
    battle_id: str
    vote: Vote
    caller: Caller
    outcome: asyncio.Future[Sides]

    @property
    def kind(self) -> VoteKind:
        return "judge" if self.caller.role == "worker" else "people"

    def as_event(self, a: BattleSide, b: BattleSide) -> BattleVoted:
        name = self.vote.voter
        return BattleVoted(
            battle_id=self.battle_id,
            kind=self.kind,
            a=a,
            b=b,
            winner=self.vote.winner,
            voter=voter_digest(name) if name and self.kind == "people" else None,
            judge=name if self.kind == "judge" else None,
            key=self.caller.name,
        )

    def settle(self, outcome: Sides | Exception) -> None:
        if self.outcome.cancelled():
            return
        if isinstance(outcome, Exception):
            self.outcome.set_exception(outcome)
        else:
            VOTES.labels(self.kind).inc()
            self.outcome.set_result(outcome)


class VoteStore:
    def __init__(self, database: Database, outbox: Outbox) -> None:
        self._database = database
        self._outbox = outbox
        self._pending: asyncio.Queue[_PendingVote] = asyncio.Queue()

    async def cast(self, battle_id: str, vote: Vote, caller: Caller) -> Sides:
        """Waits until the vote is stored, and returns the submissions behind the two replies."""
        pending = _PendingVote(battle_id, vote, caller, asyncio.get_running_loop().create_future())
        self._pending.put_nowait(pending)
        return await pending.outcome

    async def write_batches(self) -> NoReturn:
        while True:
            batch = [await self._pending.get()]
            while len(batch) < LARGEST_BATCH and not self._pending.empty():
                batch.append(self._pending.get_nowait())
            try:
                outcomes = await self._store(batch)
            except Exception as error:
                outcomes = [error] * len(batch)
            self._outbox.wakeup.ring()
            for pending, outcome in zip(batch, outcomes, strict=True):
                pending.settle(outcome)

    async def _store(self, batch: list[_PendingVote]) -> list[Sides | Exception]:
        outcomes: list[Sides | Exception] = []
        accepted: dict[str, Vote] = {}
        messages = []
        async with self._database.write() as connection:
            rows = await _lock_battles(connection, batch)
            for pending in batch:
                row = rows.get(pending.battle_id)
                if row is None or row.kind != pending.kind:
                    outcomes.append(NotFound("There is no such battle. Use the battle_id from POST /battles."))
                elif row.winner or row.battle_id in accepted:
                    outcomes.append(Conflict(ALREADY_VOTED))
                else:
                    a, b = STORED_SIDES.validate_json(row.sides)
                    accepted[row.battle_id] = pending.vote
                    messages.append(OutboxMessage.of(new_event(pending.as_event(a, b), "gateway", cause=row.battle_id)))
                    outcomes.append(Sides(a=a.submission_id, b=b.submission_id))
            if accepted:
                changes = [{"id": id_, "winner": vote.winner, "voter": vote.voter} for id_, vote in accepted.items()]
                await connection.execute(update(battles).where(battles.c.battle_id == bindparam("id")), changes)
            await self._outbox.add(connection, messages)
        return outcomes


async def _lock_battles(connection: AsyncConnection, batch: list[_PendingVote]) -> dict[str, Row[Any]]:
    # An id that the database would refuse, such as one with a NUL, must not fail its neighbours' votes.
    ids = {pending.battle_id for pending in batch if pending.battle_id.isalnum()}
    query = (
        select(*battles.c["battle_id", "kind", "sides", "winner"])
        .where(battles.c.battle_id.in_(ids))
        .order_by(battles.c.battle_id)  # Every gateway locks rows in one order, so none deadlocks.
        .with_for_update()
    )
    return {row.battle_id: row for row in await connection.execute(query)}
