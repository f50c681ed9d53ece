"""The gateway's table of battles. A battle takes one vote, stored in one transaction with the event that announces it.

Votes that arrive together share a transaction. Each is acknowledged only after its commit.
"""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NoReturn

from fastapi import HTTPException
from pydantic import TypeAdapter
from sqlalchemy import bindparam, select, update

from tiltyard.battles import Battle, Sides, Vote, voter_digest
from tiltyard.chat import Conversation
from tiltyard.events import BattleSide, BattleVoted, new_event
from tiltyard.ratings import VoteKind
from tiltyard_db import Database
from tiltyard_db.database import insert_if_new
from tiltyard_db.outbox import Outbox, OutboxMessage
from tiltyard_db.tables import battles
from tiltyard_gateway.auth.keys import Caller
from tiltyard_metrics import VOTES

ALREADY_VOTED = "This battle has its vote already"
MOST_AT_ONCE = 256

_SIDES = TypeAdapter(tuple[BattleSide, BattleSide])


@dataclass(frozen=True)
class Known:
    battle: Battle
    voted: bool


@dataclass(frozen=True)
class _Ballot:
    battle_id: str
    vote: Vote
    caller: Caller
    outcome: asyncio.Future[Sides]

    @property
    def kind(self) -> VoteKind:
        return "judge" if self.caller.role == "worker" else "people"

    def as_event(self, a: BattleSide, b: BattleSide) -> BattleVoted:
        judge, person = (self.vote.voter, None) if self.kind == "judge" else (None, self.vote.voter)
        voter = voter_digest(person) if person else None
        about = {"kind": self.kind, "voter": voter, "judge": judge, "key": self.caller.name}
        return BattleVoted(battle_id=self.battle_id, a=a, b=b, winner=self.vote.winner, **about)


class Ballots:
    def __init__(self, database: Database, outbox: Outbox) -> None:
        self._database = database
        self._outbox = outbox
        self._waiting: asyncio.Queue[_Ballot] = asyncio.Queue()

    async def open(
        self, battle: Battle, kind: VoteKind, conversation: Conversation, sides: tuple[BattleSide, BattleSide]
    ) -> Battle:
        """Returns the battle as it is stored, which is another request's if that one took the id first."""
        row = {
            "battle_id": battle.battle_id,
            "kind": kind,
            "created": datetime.now(UTC),
            "conversation": conversation.model_dump_json(),
            "replies": battle.replies.model_dump_json(),
            "sides": _SIDES.dump_json(sides).decode(),
        }
        async with self._database.write() as connection:
            stored = (await connection.execute(insert_if_new(connection, battles), row)).rowcount
        return known.battle if not stored and (known := await self.find(battle.battle_id)) else battle

    async def find(self, battle_id: str) -> Known | None:
        async with self._database.read() as connection:
            row = (await connection.execute(select(battles).where(battles.c.battle_id == battle_id))).first()
        if row is None:
            return None
        return Known(Battle(battle_id=battle_id, replies=Sides.model_validate_json(row.replies)), bool(row.winner))

    async def cast(self, battle_id: str, vote: Vote, caller: Caller) -> Sides:
        """Returns the submissions behind the two replies."""
        ballot = _Ballot(battle_id, vote, caller, asyncio.get_running_loop().create_future())
        self._waiting.put_nowait(ballot)
        return await ballot.outcome

    async def count(self) -> NoReturn:
        while True:
            ballots = [await self._waiting.get()]
            ballots += [self._waiting.get_nowait() for _ in range(min(self._waiting.qsize(), MOST_AT_ONCE))]
            try:
                outcomes = await self._store(ballots)
            except Exception as error:
                outcomes = [error] * len(ballots)
            self._outbox.wakeup.ring()
            for ballot, outcome in zip(ballots, outcomes, strict=True):
                if ballot.outcome.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    ballot.outcome.set_exception(outcome)
                else:
                    VOTES.labels(ballot.kind).inc()
                    ballot.outcome.set_result(outcome)

    async def _store(self, ballots: list[_Ballot]) -> list[Sides | Exception]:
        outcomes: list[Sides | Exception] = []
        changes: dict[str, dict[str, str | None]] = {}
        letters = []
        # One odd id must not fail its neighbours' votes, and rows are locked in one order by every gateway.
        named = battles.c.battle_id.in_({ballot.battle_id for ballot in ballots if ballot.battle_id.isalnum()})
        query = select(*battles.c["battle_id", "kind", "sides", "winner"]).where(named).order_by(battles.c.battle_id)
        async with self._database.write() as connection:
            rows = {row.battle_id: row for row in await connection.execute(query.with_for_update())}
            for ballot in ballots:
                if (row := rows.get(ballot.battle_id)) is None or row.kind != ballot.kind:
                    outcomes.append(
                        HTTPException(404, "There is no such battle. Use the battle_id from POST /battles.")
                    )
                elif row.winner or row.battle_id in changes:
                    outcomes.append(HTTPException(409, ALREADY_VOTED))
                else:
                    a, b = _SIDES.validate_json(row.sides)
                    changes[row.battle_id] = {
                        "name": row.battle_id,
                        "winner": ballot.vote.winner,
                        "voter": ballot.vote.voter,
                    }
                    letters.append(OutboxMessage.of(new_event(ballot.as_event(a, b), "gateway", cause=row.battle_id)))
                    outcomes.append(Sides(a=a.submission_id, b=b.submission_id))
            if changes:
                await connection.execute(
                    update(battles).where(battles.c.battle_id == bindparam("name")), list(changes.values())
                )
            await self._outbox.add(connection, letters)
        return outcomes
