"""Enters votes and turns into the rater's tables. A battle or a report counts once, however often it arrives."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

import structlog
from sqlalchemy import Table, TextClause, insert, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.errors import PermanentError
from tiltyard.events import BattleVoided, BattleVoted, TurnsCounted
from tiltyard_arena.length_control import CellCount
from tiltyard_arena.pair_counts import (
    Pair,
    PairCount,
    VoterCount,
    count_vote,
    has_negative_count,
    pair_of,
    sides_in_order,
    sides_of,
)
from tiltyard_bus import Bus
from tiltyard_bus.history import read_batches
from tiltyard_bus.messages import DeadLetter, StoredMessage, decode
from tiltyard_bus.streams import VOTES
from tiltyard_db.database import insert_or_add, insert_or_update
from tiltyard_db.tables import counted_battles, pair_counts, voided_battles, vote_cells, voter_counts
from tiltyard_db.vote_counts import Cell

log = structlog.get_logger()

Count = TypeVar("Count", PairCount, VoterCount)
PrimaryKey = tuple[Any, ...]


class _Event(NamedTuple):
    """A vote or a report, with the message that brings or voids it."""

    message: StoredMessage
    data: BattleVoted | TurnsCounted
    pair: Pair
    counted_as: str

    @property
    def voids(self) -> bool:
        return self.message.subject == BattleVoided.TYPE


@dataclass
class _Tables:
    """The rows that one batch may touch."""

    voter_cap: int
    counted: set[str]
    voided: set[str]
    pairs: dict[PrimaryKey, PairCount]
    voters: dict[PrimaryKey, VoterCount]
    cells: dict[Cell, CellCount] = field(default_factory=lambda: defaultdict(CellCount))
    """What is to be added to the stored ones."""

    def apply(self, event: _Event) -> None:
        """Change the rows, or raise PermanentError and leave them as they were."""
        data = event.data
        is_new = event.counted_as not in self.counted
        is_newly_voided = event.voids and event.counted_as not in self.voided
        if not (is_new or is_newly_voided):
            return
        pair = self.pairs.get(event.pair) or PairCount()
        if isinstance(data, TurnsCounted):
            pair.reports += 1
        else:  # A void that comes without its vote stands for both, and so changes no count.
            self._count_vote(data, event.pair, pair, amount=int(is_new) - int(is_newly_voided))
        if is_new and data.turns:  # A vote's turns are other people's too, so they stay if it is voided.
            pair.add_turns(data.turns, sides_of(data.a, data.b))
        pair.position = max(pair.position, event.message.position)
        self.pairs[event.pair] = pair
        self.counted.add(event.counted_as)
        if event.voids:
            self.voided.add(event.counted_as)

    def _count_vote(self, vote: BattleVoted, key: Pair, pair: PairCount, amount: int) -> None:
        voter_key = (*key, vote.voter)
        voter = self.voters.get(voter_key) or VoterCount(cap=self.voter_cap)
        count_vote(vote, pair, voter, amount)
        if has_negative_count(pair) or (vote.voter and has_negative_count(voter)):
            count_vote(vote, pair, voter, -amount)
            raise PermanentError(
                "It would make a count of votes negative. A void must repeat its battle's vote exactly, "
                "as `tiltyard votes void` does"
            )
        if vote.voter:
            self.voters[voter_key] = voter
        if amount:
            first, second = sides_in_order(vote)
            self.cells[Cell.of(vote, key)].add(first.reply_length, second.reply_length, amount)


async def apply_votes(
    bus: Bus | None, voter_cap: int, connection: AsyncConnection, messages: list[StoredMessage]
) -> None:
    """Count a batch of the votes' stream. Without a bus, as in a replay, no dead letter is sent.

    Messages are applied one by one, in order, so what becomes of each does not depend on where batches begin.
    """
    events = await _decode_all(bus, messages)
    counted_before = await _known_battles(connection, counted_battles, events)
    voided_before = await _known_battles(connection, voided_battles, [event for event in events if event.voids])
    pair_keys = {event.pair for event in events}
    voter_keys = {(*pair, data.voter) for _, data, pair, _ in events if isinstance(data, BattleVoted) and data.voter}
    tables = _Tables(
        voter_cap,
        counted=set(counted_before),
        voided=set(voided_before),
        pairs=await _load(connection, pair_counts, PairCount, pair_keys),
        voters=await _load(connection, voter_counts, VoterCount, voter_keys),
    )
    for event in events:
        try:
            tables.apply(event)
        except PermanentError as error:
            await _dead_letter(bus, event.message, str(error))

    await _insert_battles(connection, counted_battles, tables.counted - counted_before)
    await _insert_battles(connection, voided_battles, tables.voided - voided_before)
    await _save(connection, pair_counts, tables.pairs)
    await _save(connection, voter_counts, tables.voters)
    await add_cells(connection, tables.cells)


async def add_cells(connection: AsyncConnection, cells: Mapping[Cell, CellCount]) -> None:
    rows = [
        cell.pair._asdict() | {"outcome": cell.outcome, "signal": cell.signal, "bucket": cell.bucket} | vars(count)
        for cell, count in cells.items()
    ]
    if rows:
        await connection.execute(insert_or_add(connection, vote_cells), rows)


async def cells_of_history(bus: Bus, voter_cap: int, through: int) -> dict[Cell, CellCount]:
    """Count the stream's votes up to a sequence in memory, and keep only their cells."""
    tables = _Tables(voter_cap, counted=set(), voided=set(), pairs={}, voters={})
    async for messages in read_batches(bus, VOTES, through=through):
        for event in await _decode_all(None, messages):
            with suppress(PermanentError):  # It became a dead letter when it was first read.
                tables.apply(event)
    return tables.cells


async def _decode_all(bus: Bus | None, messages: list[StoredMessage]) -> list[_Event]:
    events = []
    for message in messages:
        if message.subject in (BattleVoted.TYPE, BattleVoided.TYPE, TurnsCounted.TYPE):
            try:
                events.append(_decode_event(message))
            except PermanentError as error:
                await _dead_letter(bus, message, str(error))
    return events


def _decode_event(message: StoredMessage) -> _Event:
    data = decode(message).data
    counted = data.vote if isinstance(data, BattleVoided) else data
    if not isinstance(counted, BattleVoted | TurnsCounted) or counted.a.submission_id == counted.b.submission_id:
        raise PermanentError("A battle needs two different submissions")
    if isinstance(counted, TurnsCounted):
        return _Event(message, counted, Pair.of("people", counted.a, counted.b), counted.report_id)
    return _Event(message, counted, pair_of(counted), counted.battle_id)


async def _dead_letter(bus: Bus | None, message: StoredMessage, cause: str) -> None:
    if bus:
        log.error("Dead letter", sequence=message.sequence, cause=cause)
        await bus.publish_raw(*DeadLetter.of(message, bus.service, cause).as_message())


async def _known_battles(connection: AsyncConnection, table: Table, events: Collection[_Event]) -> set[str]:
    if not events:
        return set()
    battle_ids = [event.counted_as for event in events]
    return set(await connection.scalars(select(table.c.battle_id).where(table.c.battle_id.in_(battle_ids))))


async def _insert_battles(connection: AsyncConnection, table: Table, battle_ids: set[str]) -> None:
    if battle_ids:
        await connection.execute(insert(table), [{"battle_id": battle_id} for battle_id in sorted(battle_ids)])


async def _load(
    connection: AsyncConnection, table: Table, count_type: type[Count], keys: Collection[PrimaryKey]
) -> dict[PrimaryKey, Count]:
    if not keys:
        return {}
    key_names = [column.name for column in table.primary_key]
    count_names = [count.name for count in fields(count_type)]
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
