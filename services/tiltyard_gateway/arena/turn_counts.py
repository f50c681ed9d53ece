"""Counts each pair's lazy battles under the cap on each voter, until an event takes the counts to the rater.

Past the cap, all of a voter's turns on one side of a pair are scaled down together, as their votes are. The shares
among them then stay true. Weights are kept in thousandths. An event takes the whole turns, and leaves the rest.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import delete, exists, insert, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.events import RunEvent
from tiltyard.ratings import TurnChanges, Turns
from tiltyard.states import Status
from tiltyard_arena.pair_counts import UNIT, Pair
from tiltyard_db import Database
from tiltyard_db.database import insert_if_new, insert_or_add
from tiltyard_db.tables import counted_battles, reported_turns, submissions, unreported_turns, voter_turns

_HALF = UNIT // 2
_UNREPORTED = unreported_turns.c[tuple(TurnChanges.model_fields)]
_HAS_WHOLE_TURN = or_(*(~column.between(-_HALF, _HALF - 1) for column in _UNREPORTED))
_IS_COUNTED = exists().where(counted_battles.c.battle_id == reported_turns.c.report_id)


class Side(NamedTuple):
    """The run that was drawn to answer, and the hidden one."""

    submission_id: str
    run: int
    rival: str
    rival_run: int

    @classmethod
    def of(cls, shown: RunEvent, hidden: RunEvent) -> "Side":
        return cls(shown.submission_id, shown.run, hidden.submission_id, hidden.run)

    def reversed(self) -> "Side":
        return Side(self.rival, self.rival_run, self.submission_id, self.run)


async def count_turn(
    connection: AsyncConnection, side: Side, voter: str, before: Turns, after: Turns, cap: int | None = None
) -> None:
    """One turn has changed. A new turn comes with the `cap` of its time, which weighs its voter's earlier ones too."""
    key = side._asdict() | {"voter": voter}
    if cap:
        await connection.execute(insert_if_new(connection, voter_turns), key | {"cap": cap})
    stored = (await connection.execute(select(voter_turns).filter_by(**key).with_for_update())).mappings().first()
    if stored is None:  # The pair has parted.
        return
    old = {name: stored[name] for name in Turns.model_fields}
    new = {name: count + getattr(after, name) - getattr(before, name) for name, count in old.items()}
    cap = cap or stored["cap"]
    await connection.execute(update(voter_turns).filter_by(**key).values(**new, cap=cap))
    old_weights, new_weights = _weights(old, stored["cap"]), _weights(new, cap)
    change = {name: new_weights[name] - old_weights[name] for name in new}
    await _add(connection, {side: change | {"played": UNIT * (after.drawn - before.drawn)}, side.reversed(): {}})


async def count_side_by_side(connection: AsyncConnection, delivered: Mapping[Side, bool]) -> None:
    """A reply beside another shows delivery alone. Like a regenerated one, it is neither continued nor the last."""
    changes = {
        side: {"drawn": UNIT, "regenerated" if came else "undelivered": UNIT} for side, came in delivered.items()
    }
    await _add(connection, changes)


def _weights(counts: Mapping[str, int], cap: int) -> dict[str, int]:
    return {name: count * UNIT * cap // max(counts["drawn"], cap) for name, count in counts.items()}


async def _add(connection: AsyncConnection, changes: Mapping[Side, Mapping[str, int]]) -> None:
    """Every gateway locks both of a pair's rows, and in one order, so none deadlocks."""
    nothing = dict.fromkeys(TurnChanges.model_fields, 0)
    rows = [{**side._asdict(), **nothing, **changes[side]} for side in sorted(changes)]
    await connection.execute(insert_or_add(connection, unreported_turns), rows)


async def take_turns(connection: AsyncConnection, side: Side, report_id: str) -> tuple[TurnChanges, TurnChanges]:
    """Takes the unreported turns of a side and of its rival, for a report or a vote in the same transaction."""
    await _add(connection, {side: {}, side.reversed(): {}})
    taken = {own: await _unreported(connection, own) for own in (side, side.reversed())}
    await _add(connection, {own: {name: -UNIT * count for name, count in turns} for own, turns in taken.items()})
    for own, turns in taken.items():
        if turns != TurnChanges():
            row = own._asdict() | {"report_id": report_id, "turns": turns.model_dump_json()}
            await connection.execute(insert(reported_turns), row)
    return taken[side], taken[side.reversed()]


async def unreported_turns_of(connection: AsyncConnection, pair: Pair) -> tuple[TurnChanges, TurnChanges]:
    """All that the rater's counts lack, also those that are on their way to it."""
    first = Side(pair.first, pair.first_run, pair.second, pair.second_run)
    return await _uncounted(connection, first), await _uncounted(connection, first.reversed())


async def _uncounted(connection: AsyncConnection, side: Side) -> TurnChanges:
    counts = Counter(dict(await _unreported(connection, side)))
    under_way = select(reported_turns.c.turns).filter_by(**side._asdict()).where(~_IS_COUNTED)
    for stored in await connection.scalars(under_way):
        counts.update(dict(TurnChanges.model_validate_json(stored)))
    return TurnChanges(**counts)


async def _unreported(connection: AsyncConnection, side: Side) -> TurnChanges:
    row = (await connection.execute(select(*_UNREPORTED).filter_by(**side._asdict()))).mappings().first()
    return TurnChanges(**{name: (weight + _HALF) // UNIT for name, weight in (row or {}).items()})


async def pairs_with_unreported_turns(database: Database) -> set[Side]:
    """One side of each."""
    async with database.read() as connection:
        rows = await connection.execute(select(*unreported_turns.primary_key).where(_HAS_WHOLE_TURN))
    return {min(side, side.reversed()) for side in map(Side._make, rows)}


async def forget_counted_reports(database: Database) -> None:
    async with database.write() as connection:
        await connection.execute(delete(reported_turns).where(_IS_COUNTED))


async def forget_parted_pairs(database: Database) -> None:
    """A run that has ended is never drawn again, so its voters need no cap."""
    ended = select(submissions.c.submission_id).where(submissions.c.status.in_([Status.TORNDOWN, Status.FAILED]))
    has_parted = unreported_turns.c.submission_id.in_(ended) | unreported_turns.c.rival.in_(ended)
    async with database.read() as connection:
        sides = (await connection.execute(select(*unreported_turns.primary_key).where(has_parted))).mappings().all()
    for side in sides:
        async with database.write() as connection:
            await connection.execute(delete(voter_turns).filter_by(**side))
            await connection.execute(delete(unreported_turns).filter_by(**side).where(~_HAS_WHOLE_TURN))
