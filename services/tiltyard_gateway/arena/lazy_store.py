"""Keeps lazy battles, and what people do with them. Each change is a compare-and-set, so any gateway may make it."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, exists, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.battles import Sides, Vote
from tiltyard.chat import Conversation
from tiltyard.events import BattleSide
from tiltyard.ratings import Signal, Turns
from tiltyard_db import Database
from tiltyard_db.database import insert_if_new
from tiltyard_db.tables import battles, lazy_battles
from tiltyard_gateway.arena.turn_counts import add_turns, take_turns
from tiltyard_gateway.arena.votes import STORED_SIDES, NewVote, VoteAnnouncer, sides_columns
from tiltyard_gateway.auth.keys import Caller

REPEAT_WINDOW = timedelta(minutes=10)

SidePair = tuple[BattleSide, BattleSide]
"""The side that is shown, and the hidden one."""

_lazy = lazy_battles.c


@dataclass(frozen=True)
class DrawnTurn:
    """A turn whose lot makes it a lazy battle."""

    battle_id: str
    arena: str
    owner: str
    voter: str | None
    started: datetime
    conversation: Conversation
    digest: str | None


class Earlier(NamedTuple):
    """The ids of the lazy battles that a request refers to."""

    repeated: str | None = None
    continued: str | None = None


class LazyStore:
    def __init__(self, database: Database, announcer: VoteAnnouncer) -> None:
        self._database = database
        self._announcer = announcer

    async def find(self, turn_digest: str | None, previous_exchange: str | None) -> Earlier:
        if turn_digest is None:  # Then there is no previous exchange either.
            return Earlier()
        is_repeated = (_lazy.turn_digest == turn_digest) & (_lazy.created > datetime.now(UTC) - REPEAT_WINDOW)
        is_wanted = is_repeated | _has_exchange(previous_exchange) if previous_exchange else is_repeated
        query = select(_lazy.battle_id, is_repeated.label("is_repeated")).where(is_wanted)
        async with self._database.read() as connection:
            newest_first = (await connection.execute(query.order_by(_lazy.started.desc()))).all()
        return Earlier(
            repeated=next((row.battle_id for row in newest_first if row.is_repeated), None),
            continued=next((row.battle_id for row in newest_first if not row.is_repeated), None),
        )

    async def add_called_off(self, turn: DrawnTurn) -> None:
        """Keeps only the digest of a turn that is no battle after all, so that its repeat is known for one."""
        async with self._database.write() as connection:
            await connection.execute(insert(lazy_battles), _row_of(turn))

    async def add_delivered(self, turn: DrawnTurn, sides: SidePair, reply: str, exchange_digest: str) -> bool:
        """False, and nothing is stored, if the turn was sent again meanwhile: then nobody waits for this reply."""
        shown, hidden = sides
        row = _row_of(turn, (shown.model_copy(update={"reply_length": len(reply)}), hidden)) | {
            "delivered": True,
            "conversation": turn.conversation.model_dump_json(),
            "replies": Sides(a=reply, b="").model_dump_json(),
            "exchange_digest": exchange_digest,
        }
        was_sent_again = exists().where(_lazy.turn_digest == turn.digest, _lazy.started > turn.started)
        async with self._database.write() as connection:
            if turn.digest and await connection.scalar(select(was_sent_again)):
                return False
            await connection.execute(insert(lazy_battles), row)
            await add_turns(connection, shown, hidden, Turns(drawn=1))
        return True

    async def add_undelivered(self, turn: DrawnTurn, sides: SidePair) -> None:
        """It is kept without text. If the caller hung up at the last moment, it has been stored as delivered."""
        async with self._database.write() as connection:
            if (await connection.execute(insert_if_new(connection, lazy_battles), _row_of(turn, sides))).rowcount:
                await add_turns(connection, *sides, Turns(drawn=1, undelivered=1))
            elif await _claim(connection, turn.battle_id, _lazy.signal.is_(None), delivered=False):
                await add_turns(connection, *sides, Turns(undelivered=1))

    async def signal(self, battle_id: str, signal: Signal, caller: Caller, voter: str | None = None) -> bool:
        """Casts the battle's one vote, if it has none and is the caller's. Returns whether it did."""
        may_vote = _lazy.delivered & _lazy.signal.is_(None)
        if caller.role != "admin":
            may_vote &= _lazy.owner == caller.owner
        if caller.held_to:
            may_vote &= _lazy.arena == caller.held_to
        async with self._database.write() as connection:
            row = await _claim(connection, battle_id, may_vote, signal=signal)
            if row is None:
                return False
            vote = await self._record_vote(connection, row, caller, voter)
        self._announcer.note_committed([vote])
        return True

    async def claim_regeneration(self, battle_id: str) -> BattleSide | None:
        """The hidden side, which writes the first regeneration of a delivered reply. None for any other."""
        async with self._database.write() as connection:
            row = await _claim(connection, battle_id, _lazy.delivered & ~_lazy.regenerated, regenerated=True)
        return STORED_SIDES.validate_json(row.sides)[1] if row else None

    async def add_second_reply(self, battle_id: str, reply: str, exchange_digest: str) -> None:
        is_this = battles.c.battle_id == battle_id
        async with self._database.write() as connection:
            await _claim(connection, battle_id, _lazy.delivered, second_exchange_digest=exchange_digest)
            # Text that is past its retention stays blank.
            unblanked = select(battles.c.replies).where(is_this, battles.c.conversation != "").with_for_update()
            if stored := await connection.scalar(unblanked):
                replies = Sides(a=Sides.model_validate_json(stored).a, b=reply)
                await connection.execute(update(battles).where(is_this).values(replies=replies.model_dump_json()))

    async def note_went_on(self, battle_id: str, exchange_digest: str) -> None:
        """A chat goes on from a turn only once, from whichever of its replies."""
        ended = {"exchange_digest": None, "second_exchange_digest": None}
        async with self._database.write() as connection:
            if await _claim(connection, battle_id, _lazy.second_exchange_digest == exchange_digest, **ended):
                await connection.execute(update(battles).filter_by(battle_id=battle_id).values(went_on_from_b=True))
            elif row := await _claim(connection, battle_id, _lazy.exchange_digest == exchange_digest, **ended):
                await add_turns(connection, *STORED_SIDES.validate_json(row.sides), Turns(went_on=1))

    async def _record_vote(
        self, connection: AsyncConnection, row: Row[Any], caller: Caller, voter: str | None
    ) -> NewVote:
        shown, hidden = STORED_SIDES.validate_json(row.sides)
        cast = Vote(winner="a" if row.signal == "up" else "b", voter=row.voter or voter)
        copied = {name: getattr(row, name) for name in ("battle_id", "arena", "owner", "created", "conversation")}
        voted = {"kind": "people", "replies": row.replies, "winner": cast.winner, "signal": row.signal}
        # The voter's name goes with the text, once that is past its retention.
        voter_column = {"voter": cast.voter if row.conversation else None}
        await connection.execute(insert(battles), copied | voted | voter_column | sides_columns(shown, hidden))
        a, b = await take_turns(connection, shown, hidden)
        vote = NewVote(row.battle_id, row.arena, a, b, cast, caller, row.signal)
        await self._announcer.add(connection, [vote])
        return vote


def _has_exchange(digest: str) -> ColumnElement[bool]:
    return (_lazy.exchange_digest == digest) | (_lazy.second_exchange_digest == digest)


def _row_of(turn: DrawnTurn, sides: SidePair | None = None) -> dict[str, Any]:
    """As an undelivered one."""
    return {
        "battle_id": turn.battle_id,
        "arena": turn.arena,
        "owner": turn.owner,
        "voter": turn.voter if sides else None,
        "started": turn.started,
        "created": datetime.now(UTC),
        "conversation": "",
        "replies": "",
        "sides": STORED_SIDES.dump_json(sides).decode() if sides else "",
        "delivered": False,
        "turn_digest": turn.digest,
        "regenerated": False,
    }


async def _claim(
    connection: AsyncConnection, battle_id: str, condition: ColumnElement[bool], **changes: Any
) -> Row[Any] | None:
    """Changes the battle if the condition holds, and returns it as it then is."""
    change = update(lazy_battles).where(_lazy.battle_id == battle_id, condition).values(changes)
    return (await connection.execute(change.returning(lazy_battles))).first()
