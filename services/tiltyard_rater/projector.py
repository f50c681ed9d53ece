"""Enters votes into the rater's tables. A battle counts once, however often its vote arrives."""

import json
from collections.abc import Collection
from dataclasses import fields
from typing import Any, TypeVar

import structlog
from sqlalchemy import Column, Table, insert, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.errors import PermanentError
from tiltyard.events import BattleVoided, BattleVoted
from tiltyard_bus import Bus
from tiltyard_bus.messages import DeadLetter, StoredMessage, decode
from tiltyard_db.database import insert_or_update
from tiltyard_db.tables import counted_battles, pair_counts, voided_battles, voter_counts
from tiltyard_rater.pair_counts import Pair, PairCount, VoterCount, count_vote, pair_of

log = structlog.get_logger()

Count = TypeVar("Count", PairCount, VoterCount)
Key = tuple[Any, ...]
Entry = tuple[BattleVoted, int]
"""A vote, and its position."""


async def apply_votes(
    bus: Bus | None, voter_cap: int, connection: AsyncConnection, messages: list[StoredMessage]
) -> None:
    """Without a bus no dead letter is sent, as in a replay."""
    cast, voided = await _votes(bus, messages)
    # A void that comes without its vote stands for both.
    changes = [(*entry, 1) for entry in await _first_time(connection, counted_battles, cast + voided)]
    changes += [(*entry, -1) for entry in await _first_time(connection, voided_battles, voided)]
    keyed = [(pair_of(vote), vote, position, amount) for vote, position, amount in changes]
    pairs = await _load(connection, pair_counts, PairCount, {key for key, *_ in keyed})
    voters = await _load(connection, voter_counts, VoterCount, {(*key, v.voter) for key, v, *_ in keyed if v.voter})
    for key, vote, position, amount in keyed:
        pair, fresh = pairs.setdefault(key, PairCount()), VoterCount(voter_cap)
        count_vote(vote, pair, voters.setdefault((*key, vote.voter), fresh) if vote.voter else fresh, amount)
        pair.position = max(pair.position, position)
    await _save(connection, pair_counts, pairs)
    await _save(connection, voter_counts, voters)


async def all_pairs(connection: AsyncConnection) -> dict[Pair, PairCount]:
    rows = await connection.execute(
        select(*pair_counts.primary_key, *(pair_counts.c[f.name] for f in fields(PairCount)))
    )
    return {Pair(*row[:5]): PairCount(*row[5:]) for row in rows}


async def _votes(bus: Bus | None, messages: list[StoredMessage]) -> tuple[list[Entry], list[Entry]]:
    found: dict[str, list[Entry]] = {BattleVoted.TYPE: [], BattleVoided.TYPE: []}
    for message in (message for message in messages if message.subject in found):
        try:
            vote = data.vote if isinstance(data := decode(message).data, BattleVoided) else data
            if not isinstance(vote, BattleVoted) or vote.a.submission_id == vote.b.submission_id:
                raise PermanentError("A battle needs two different submissions")
            found[message.subject].append((vote, message.position))
        except PermanentError as error:
            if bus:
                log.error("Dead letter", sequence=message.sequence, cause=str(error))
                await bus.publish_raw(*DeadLetter.of(message, bus.service, str(error)).as_message())
    return found[BattleVoted.TYPE], found[BattleVoided.TYPE]


async def _first_time(connection: AsyncConnection, table: Table, entries: list[Entry]) -> list[Entry]:
    if not (first_of := {entry[0].battle_id: entry for entry in reversed(entries)}):
        return []
    for known in await connection.scalars(select(table.c.battle_id).where(table.c.battle_id.in_(first_of))):
        del first_of[known]
    if first_of:
        await connection.execute(insert(table), [{"battle_id": name} for name in first_of])
    return list(first_of.values())


async def _load(
    connection: AsyncConnection, table: Table, kind: type[Count], keys: Collection[Key]
) -> dict[Key, Count]:
    """The keys go as one JSON list: for a list of tuples, SQLite uses no index."""
    if not keys:
        return {}
    sqlite = connection.dialect.name == "sqlite"
    key: list[Column[Any]] = list(table.primary_key)
    wanted = "json_each(:keys)" if sqlite else "json_array_elements(CAST(CAST(:keys AS TEXT) AS json))"
    part = "json_extract(k.value, '$[{0}]')" if sqlite else "CAST(k.value ->> {0} AS {1})"
    matches = " AND ".join(f't."{column.name}" = {part.format(n, column.type)}' for n, column in enumerate(key))
    names = [column.name for column in key] + [field.name for field in fields(kind)]
    columns = ", ".join(f't."{name}"' for name in names)
    query = text(f"SELECT {columns} FROM {wanted} AS k CROSS JOIN {table.name} AS t WHERE {matches}")
    rows = await connection.execute(query, {"keys": json.dumps(list(keys))})
    return {tuple(row[: len(key)]): kind(*row[len(key) :]) for row in rows}


async def _save(connection: AsyncConnection, table: Table, counts: dict[Key, Count]) -> None:
    names = [column.name for column in table.primary_key]
    if rows := [dict(zip(names, key, strict=True)) | vars(count) for key, count in counts.items()]:
        await connection.execute(insert_or_update(connection, table), rows)
