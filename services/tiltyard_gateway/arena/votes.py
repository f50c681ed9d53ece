"""Stores votes. A battle takes one, which is written in one transaction with the event that announces it.

Votes that arrive together share a transaction. Each is acknowledged only after its commit.
"""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple, NoReturn

from pydantic import TypeAdapter
from sqlalchemy import bindparam, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.battles import Sides, Vote
from tiltyard.events import BattleSide, BattleVoted, EventData, new_event
from tiltyard.ratings import Signal, TurnChanges, VoteKind
from tiltyard_arena.pair_counts import Pair
from tiltyard_db import Database
from tiltyard_db.arenas import Arenas, load_arenas
from tiltyard_db.outbox import Outbox, OutboxMessage
from tiltyard_db.tables import battles
from tiltyard_gateway.arena.voters import PairVoter, counts_as, digests_of
from tiltyard_gateway.auth.keys import Caller
from tiltyard_gateway.errors import Conflict, Forbidden, NotFound
from tiltyard_process.metrics import VOTES

ALREADY_VOTED = "This battle has its vote already"
NO_SUCH_BATTLE = "There is no such battle. Use the battle_id from POST /battles, within TILTYARD_VOTE_WINDOW."
LARGEST_BATCH = 256
STORED_SIDES = TypeAdapter(tuple[BattleSide, BattleSide])
"""The column `sides`: the runs behind the replies a and b."""
BattleKind = VoteKind | Literal["gate", "no_evidence"]
UNRATED_KINDS = ("gate", "no_evidence")
"""A judge's battle for the gate alone, and a load test's. No event announces their votes, so no rating counts them."""
JUDGED_KINDS = ("judge", "gate")


def sides_columns(a: BattleSide, b: BattleSide) -> dict[str, str]:
    return {"sides": STORED_SIDES.dump_json((a, b)).decode(), "a_id": a.submission_id, "b_id": b.submission_id}


def _kind_of(caller: Caller) -> VoteKind:
    return "judge" if caller.role == "worker" else "people"


@dataclass
class _Battle:
    arena: str
    kind: BattleKind
    owner: str | None
    a: BattleSide
    b: BattleSide
    winner: str | None
    vote_request_id: str | None
    counts_as: str | None
    has_text: bool


@dataclass(frozen=True)
class _PendingVote:
    battle_id: str
    vote: Vote
    caller: Caller
    request_id: str
    outcome: asyncio.Future[Sides]

    def on(self, battle: _Battle) -> "NewVote":
        capped = None if battle.kind in JUDGED_KINDS else counts_as(self.caller, self.vote.voter) or battle.counts_as
        return NewVote(self.battle_id, battle.arena, battle.a, battle.b, self.vote, self.caller, capped)

    def refusal(self, battle: _Battle) -> Exception | None:
        voted_by = "judge" if battle.kind in JUDGED_KINDS else "people"
        if voted_by != _kind_of(self.caller) or not self.caller.reaches(battle.arena):
            return NotFound(NO_SUCH_BATTLE)
        # An admin's and a judge's battles have no owner, and nor have those from before schema 4.
        if battle.owner not in (None, self.caller.owner) and self.caller.role != "admin":
            return Forbidden("Another app opened this battle. Vote with the key that opened it, or one of its owner's.")
        is_repeat = battle.vote_request_id == self.request_id and battle.winner == self.vote.winner
        if battle.winner and not is_repeat:
            return Conflict(ALREADY_VOTED)
        return None

    def settle(self, outcome: Sides | Exception) -> None:
        if self.outcome.cancelled():
            return
        if isinstance(outcome, Exception):
            self.outcome.set_exception(outcome)
        else:
            self.outcome.set_result(outcome)


class NewVote(NamedTuple):
    battle_id: str
    arena: str
    a: BattleSide
    b: BattleSide
    vote: Vote
    caller: Caller
    counts_as: str | None
    signal: Signal | None = None
    turns: tuple[TurnChanges, TurnChanges] | None = None

    @property
    def kind(self) -> VoteKind:
        return _kind_of(self.caller)

    @property
    def voter(self) -> PairVoter | None:
        """Whose cap the vote counts against, if anybody's."""
        return PairVoter(Pair.of("people", self.a, self.b), self.counts_as) if self.counts_as else None

    def as_event(self, digests: dict[PairVoter, str], arenas: Arenas) -> BattleVoted:
        voter = self.voter
        return BattleVoted(
            battle_id=self.battle_id,
            kind=self.kind,
            a=self.a,
            b=self.b,
            winner=self.vote.winner,
            voter=digests[voter] if voter else None,
            judge=self.vote.voter if self.kind == "judge" else None,
            key=self.caller.name,
            arena=self.arena,
            voter_cap=arenas[self.arena].settings.voter_cap if voter else None,
            signal=self.signal,
            turns=self.turns,
            qualified=self.kind == "judge",  # The referee votes only once its judge has qualified.
        )


class VoteAnnouncer:
    def __init__(self, outbox: Outbox, voter_salt: str) -> None:
        self._outbox = outbox
        self._voter_salt = voter_salt

    async def add(self, connection: AsyncConnection, votes: list[NewVote]) -> list[BattleVoted]:
        """Puts their events in the outbox, in the transaction that stores them."""
        digests = await digests_of(connection, [vote.voter for vote in votes if vote.voter], self._voter_salt)
        arenas = await load_arenas(connection)
        announced = [vote.as_event(digests, arenas) for vote in votes]
        events = [new_event(voted, "gateway", cause=voted.battle_id) for voted in announced]
        await self._outbox.add(connection, [OutboxMessage.of(event) for event in events])
        return announced

    async def add_event(self, connection: AsyncConnection, data: EventData, cause: str) -> None:
        await self._outbox.add(connection, [OutboxMessage.of(new_event(data, "gateway", cause=cause))])

    def wake(self) -> None:
        """Has the events published, once their transaction is committed."""
        self._outbox.wakeup.ring()

    def note_committed(self, votes: list[NewVote]) -> None:
        self.wake()
        for vote in votes:
            VOTES.labels(vote.kind).inc()


class VoteStore:
    def __init__(self, database: Database, announcer: VoteAnnouncer) -> None:
        self._database = database
        self._announcer = announcer
        self._pending: asyncio.Queue[_PendingVote] = asyncio.Queue()

    async def cast(self, battle_id: str, vote: Vote, caller: Caller, request_id: str) -> Sides:
        """Waits until the vote is stored, and returns the submissions behind the two replies.

        A repeat under the same `request_id` gets the same answer, and changes nothing.
        """
        pending = _PendingVote(battle_id, vote, caller, request_id, asyncio.get_running_loop().create_future())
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
            for pending, outcome in zip(batch, outcomes, strict=True):
                pending.settle(outcome)

    async def _store(self, batch: list[_PendingVote]) -> list[Sides | Exception]:
        outcomes: list[Sides | Exception] = []
        new = []
        async with self._database.write() as connection:
            locked = await _lock_battles(connection, {pending.battle_id for pending in batch})
            for pending in batch:
                battle = locked.get(pending.battle_id)
                if battle is None:
                    outcomes.append(NotFound(NO_SUCH_BATTLE))
                elif refusal := pending.refusal(battle):
                    outcomes.append(refusal)
                else:
                    outcomes.append(Sides(a=battle.a.submission_id, b=battle.b.submission_id))
                    if battle.winner is None:
                        # The rest of the batch must see the battle as voted on.
                        battle.winner = pending.vote.winner
                        battle.vote_request_id = pending.request_id
                        new.append(pending)
            voted = [(pending, locked[pending.battle_id]) for pending in new]
            rated = [pending.on(battle) for pending, battle in voted if battle.kind not in UNRATED_KINDS]
            if new:
                await _write_winners(connection, voted)
                await self._announcer.add(connection, rated)
        self._announcer.note_committed(rated)
        return outcomes


async def _write_winners(connection: AsyncConnection, votes: list[tuple[_PendingVote, _Battle]]) -> None:
    """A battle whose text is past its retention takes no name."""
    changes = [
        {
            "id": pending.battle_id,
            "winner": pending.vote.winner,
            "voter": pending.vote.voter if battle.has_text else None,
            "counts_as": pending.on(battle).counts_as if battle.has_text else None,
            "vote_request_id": pending.request_id,
        }
        for pending, battle in votes
    ]
    await connection.execute(update(battles).where(battles.c.battle_id == bindparam("id")), changes)


async def _lock_battles(connection: AsyncConnection, battle_ids: Collection[str]) -> dict[str, _Battle]:
    # An id that the database would refuse, such as one with a NUL, must not fail its neighbours' votes.
    ids = [battle_id for battle_id in battle_ids if battle_id.isalnum()]
    query = (
        select(*battles.c["battle_id", "arena", "kind", "owner", "sides", "winner", "vote_request_id", "counts_as"])
        .add_columns((battles.c.conversation != "").label("has_text"))
        .where(battles.c.battle_id.in_(ids))
        .order_by(battles.c.battle_id)  # Every gateway locks rows in one order, so none deadlocks.
        .with_for_update()
    )
    locked = {}
    for row in await connection.execute(query):
        a, b = STORED_SIDES.validate_json(row.sides)
        locked[row.battle_id] = _Battle(
            row.arena, row.kind, row.owner, a, b, row.winner, row.vote_request_id, row.counts_as, row.has_text
        )
    return locked
