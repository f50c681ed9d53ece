"""Enters votes into the rater's tables. A battle counts once, however often its vote arrives."""

from collections.abc import Collection
from dataclasses import asdict, fields
from typing import Any, TypeVar

import structlog
from sqlalchemy import Table, select, tuple_
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.errors import PermanentError
from tiltyard.events import BattleVoted
from tiltyard_bus import Bus
from tiltyard_bus.decoding import DeadLetter, Stored, decode
from tiltyard_db.database import insert_if_new, insert_or_update
from tiltyard_db.tables import counted_battles, pair_counts, voter_counts
from tiltyard_rater.counting import Pair, PairCount, VoterCount, count_vote, pair_of

log = structlog.get_logger()

Count = TypeVar("Count", PairCount, VoterCount)
Key = tuple[Any, ...]


async def enter(bus: Bus, voter_cap: int, connection: AsyncConnection, messages: list[Stored]) -> None:
    votes = await _not_yet_counted(connection, await _votes(bus, messages))
    pairs = await _load(connection, pair_counts, PairCount, {pair_of(vote) for vote in votes})
    voters = await _load(connection, voter_counts, VoterCount, {(*pair_of(v), v.voter) for v in votes if v.voter})
    for vote in votes:
        pair = pairs.setdefault(pair_of(vote), PairCount())
        fresh = VoterCount(voter_cap)
        count_vote(vote, pair, voters.setdefault((*pair_of(vote), vote.voter), fresh) if vote.voter else fresh)
        pair.position = messages[-1].sequence
    await _save(connection, pair_counts, pairs)
    await _save(connection, voter_counts, voters)


async def all_pairs(connection: AsyncConnection) -> dict[Pair, PairCount]:
    return {Pair(*key): count for key, count in (await _load(connection, pair_counts, PairCount, None)).items()}


async def _votes(bus: Bus, messages: list[Stored]) -> list[BattleVoted]:
    votes = []
    for message in (message for message in messages if message.subject == BattleVoted.TYPE):
        try:
            vote = decode(message).data
            if not isinstance(vote, BattleVoted) or vote.a.submission_id == vote.b.submission_id:
                raise PermanentError("A battle needs two different submissions")
            votes.append(vote)
        except PermanentError as error:
            log.error("Dead letter", sequence=message.sequence, cause=str(error))
            await bus.publish_raw(*DeadLetter.of(message, bus.service, str(error)).as_message())
    return votes


async def _not_yet_counted(connection: AsyncConnection, votes: list[BattleVoted]) -> list[BattleVoted]:
    if not (first_of := {vote.battle_id: vote for vote in reversed(votes)}):
        return []
    statement = insert_if_new(connection, counted_battles).returning(counted_battles.c.battle_id)
    return [first_of[name] for name in await connection.scalars(statement, [{"battle_id": name} for name in first_of])]


async def _load(
    connection: AsyncConnection, table: Table, kind: type[Count], keys: Collection[Key] | None
) -> dict[Key, Count]:
    key, size = list(table.primary_key), len(table.primary_key)
    query = select(*key, *(table.c[field.name] for field in fields(kind)))
    if keys is not None:
        if not keys:
            return {}
        # SQLite uses no index for a list of tuples, but does for a list of values in each column.
        query = query.where(
            *(column.in_({one[n] for one in keys}) for n, column in enumerate(key)), tuple_(*key).in_(keys)
        )
    return {tuple(row[:size]): kind(*row[size:]) for row in await connection.execute(query)}


async def _save(connection: AsyncConnection, table: Table, counts: dict[Key, Count]) -> None:
    names = [column.name for column in table.primary_key]
    if rows := [dict(zip(names, key, strict=True)) | asdict(count) for key, count in counts.items()]:
        await connection.execute(insert_or_update(connection, table), rows)
