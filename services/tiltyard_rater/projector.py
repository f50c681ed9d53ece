"""Enters votes into the rater's tables. A battle counts once, however often its vote arrives."""

import json
from collections.abc import Collection
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

import structlog
from sqlalchemy import Table, TextClause, insert, select, text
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
PrimaryKey = tuple[Any, ...]


class CountChange(NamedTuple):
    """A vote to add to its pair's counts, or to take out of them."""

    pair: Pair
    vote: BattleVoted
    position: int
    amount: int


class PositionedVote(NamedTuple):
    """A vote, with the position in the stream of the message that cast or voided it."""

    vote: BattleVoted
    position: int


async def apply_votes(
    bus: Bus | None, voter_cap: int, connection: AsyncConnection, messages: list[StoredMessage]
) -> None:
    """Count a batch of the votes' stream. Without a bus, as in a replay, no dead letter is sent."""
    cast, voided = await _decode_votes(bus, messages)
    # A void that comes without its vote stands for both.
    added = await _record_new_battles(connection, counted_battles, cast + voided)
    removed = await _record_new_battles(connection, voided_battles, voided)
    changes = [CountChange(pair_of(vote), vote, position, amount=1) for vote, position in added]
    changes += [CountChange(pair_of(vote), vote, position, amount=-1) for vote, position in removed]
    await _update_counts(connection, changes, voter_cap)


async def all_pairs(connection: AsyncConnection) -> dict[Pair, PairCount]:
    count_columns = [pair_counts.c[field.name] for field in fields(PairCount)]
    rows = await connection.execute(select(*pair_counts.primary_key, *count_columns))
    key_length = len(pair_counts.primary_key)
    return {Pair(*row[:key_length]): PairCount(*row[key_length:]) for row in rows}


async def _decode_votes(
    bus: Bus | None, messages: list[StoredMessage]
) -> tuple[list[PositionedVote], list[PositionedVote]]:
    """Sort a batch into the votes that it casts and those that it voids."""
    by_type: dict[str, list[PositionedVote]] = {BattleVoted.TYPE: [], BattleVoided.TYPE: []}
    for message in messages:
        if message.subject not in by_type:
            continue
        try:
            by_type[message.subject].append(PositionedVote(_decode_vote(message), message.position))
        except PermanentError as error:
            if bus:
                log.error("Dead letter", sequence=message.sequence, cause=str(error))
                await bus.publish_raw(*DeadLetter.of(message, bus.service, str(error)).as_message())
    return by_type[BattleVoted.TYPE], by_type[BattleVoided.TYPE]


def _decode_vote(message: StoredMessage) -> BattleVoted:
    data = decode(message).data
    vote = data.vote if isinstance(data, BattleVoided) else data
    if not isinstance(vote, BattleVoted) or vote.a.submission_id == vote.b.submission_id:
        raise PermanentError("A battle needs two different submissions")
    return vote


async def _record_new_battles(
    connection: AsyncConnection, table: Table, votes: list[PositionedVote]
) -> list[PositionedVote]:
    """Insert the battles that `table` does not have yet, and return the first vote on each of them."""
    if not votes:
        return []
    first_votes = {positioned.vote.battle_id: positioned for positioned in reversed(votes)}
    for known_id in await connection.scalars(select(table.c.battle_id).where(table.c.battle_id.in_(first_votes))):
        del first_votes[known_id]
    if first_votes:
        await connection.execute(insert(table), [{"battle_id": battle_id} for battle_id in first_votes])
    return list(first_votes.values())


async def _update_counts(connection: AsyncConnection, changes: list[CountChange], voter_cap: int) -> None:
    pair_keys = {change.pair for change in changes}
    voter_keys = {(*change.pair, change.vote.voter) for change in changes if change.vote.voter}
    pairs = await _load(connection, pair_counts, PairCount, pair_keys)
    voters = await _load(connection, voter_counts, VoterCount, voter_keys)
    for pair, vote, position, amount in changes:
        pair_count = pairs.setdefault(pair, PairCount())
        voter_count = VoterCount(cap=voter_cap)
        if vote.voter:
            voter_count = voters.setdefault((*pair, vote.voter), voter_count)
        count_vote(vote, pair_count, voter_count, amount)
        pair_count.position = max(pair_count.position, position)
    await _save(connection, pair_counts, pairs)
    await _save(connection, voter_counts, voters)


async def _load(
    connection: AsyncConnection, table: Table, count_type: type[Count], keys: Collection[PrimaryKey]
) -> dict[PrimaryKey, Count]:
    if not keys:
        return {}
    key_names = [column.name for column in table.primary_key]
    count_names = [field.name for field in fields(count_type)]
    query = _select_by_keys(connection.dialect.name, table, key_names + count_names)
    key_length = len(key_names)
    counts = {}
    for row in await connection.execute(query, {"keys": json.dumps(list(keys))}):
        values = dict(zip(count_names, row[key_length:], strict=True))
        counts[tuple(row[:key_length])] = count_type(**values)
    return counts


def _select_by_keys(dialect: str, table: Table, column_names: list[str]) -> TextClause:
    """Build a query that takes its primary keys as one JSON list. For a list of tuples, SQLite uses no index."""
    if dialect == "sqlite":
        keys = "json_each(:keys)"
        key_part = "json_extract(k.value, '$[{index}]')"
    else:
        keys = "json_array_elements(CAST(CAST(:keys AS TEXT) AS json))"
        key_part = "CAST(k.value ->> {index} AS {type})"
    matches = " AND ".join(
        f't."{column.name}" = {key_part.format(index=index, type=column.type)}'
        for index, column in enumerate(table.primary_key)
    )
    columns = ", ".join(f't."{name}"' for name in column_names)
    return text(f"SELECT {columns} FROM {keys} AS k CROSS JOIN {table.name} AS t WHERE {matches}")


async def _save(connection: AsyncConnection, table: Table, counts: dict[PrimaryKey, Count]) -> None:
    if not counts:
        return
    key_names = [column.name for column in table.primary_key]
    # `dataclasses.asdict` would copy every value, which slows a replay.
    rows = [dict(zip(key_names, key, strict=True)) | vars(count) for key, count in counts.items()]
    await connection.execute(insert_or_update(connection, table), rows)
