"""Reads the rater's counts."""

from dataclasses import fields
from typing import NamedTuple

from sqlalchemy import ColumnElement, Table, select
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.events import BattleVoted
from tiltyard.ratings import VoteKind
from tiltyard_arena.length_control import CellCount, bucket_of
from tiltyard_arena.pair_counts import Outcome, Pair, PairCount, outcome_of, sides_in_order
from tiltyard_db.tables import pair_counts, submissions, vote_cells


class Cell(NamedTuple):
    """A pair's votes with one outcome, and either one signal or one bucket of the length feature."""

    pair: Pair
    outcome: Outcome
    signal: str
    bucket: int

    @classmethod
    def of(cls, vote: BattleVoted, pair: Pair) -> "Cell":
        first, second = sides_in_order(vote)
        bucket = 0 if vote.signal else bucket_of(first.reply_length, second.reply_length)
        return cls(pair, outcome_of(vote), vote.signal or "", bucket)


def in_arena(table: Table, arena: str, kind: VoteKind) -> ColumnElement[bool]:
    members = select(submissions.c.submission_id).where(submissions.c.arena == arena)
    return (table.c.kind == kind) & table.c.first.in_(members)


def is_pair(table: Table, pair: Pair) -> list[ColumnElement[bool]]:
    return [table.c[name] == value for name, value in pair._asdict().items()]


async def load_pairs(connection: AsyncConnection, *conditions: ColumnElement[bool]) -> dict[Pair, PairCount]:
    count_columns = [pair_counts.c[field.name] for field in fields(PairCount)]
    rows = await connection.execute(select(*pair_counts.primary_key, *count_columns).where(*conditions))
    key_length = len(Pair._fields)
    return {Pair(*row[:key_length]): PairCount(*row[key_length:]) for row in rows}


async def load_cells(connection: AsyncConnection, *conditions: ColumnElement[bool]) -> dict[Cell, CellCount]:
    rows = await connection.execute(select(vote_cells).where(*conditions))
    return {
        Cell(Pair(*row[: len(Pair._fields)]), row.outcome, row.signal, row.bucket): CellCount(
            row.votes, row.feature_sum
        )
        for row in rows
    }
