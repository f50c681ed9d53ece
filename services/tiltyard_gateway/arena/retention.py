"""Removes stored chat text once it is older than the operator allows. Votes and ratings do not need it."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import delete, select, update

from tiltyard.battles import Sides
from tiltyard_db import Database
from tiltyard_db.tables import battles, conversation_sets

BATCH = 2000
EVALUATION_TIME = timedelta(days=1)
"""A set of conversations is needed until its evaluation has been played."""


class Retention:
    def __init__(self, database: Database, seconds: float | None) -> None:
        self._database = database
        self._seconds = seconds
        self._done_before = datetime.fromtimestamp(0, UTC)

    async def remove_expired(self) -> None:
        if self._seconds is None:
            return
        now = datetime.now(UTC)
        cutoff = now - timedelta(seconds=min(self._seconds, now.timestamp()))
        await self._blank_battles(cutoff)
        await self._delete_conversation_sets(now, cutoff)
        # A battle that was being stored during this pass is caught by the next.
        self._done_before = cutoff - timedelta(minutes=5)

    async def _blank_battles(self, cutoff: datetime) -> None:
        due = battles.c.created.between(self._done_before, cutoff), battles.c.conversation != ""
        blank = {"conversation": "", "replies": Sides(a="", b="").model_dump_json(), "voter": None}
        while True:
            async with self._database.write() as connection:
                names = list(await connection.scalars(select(battles.c.battle_id).where(*due).limit(BATCH)))
                named = battles.c.battle_id.in_(names)
                # A judge must not be handed blank replies, while a person has seen them and may still vote.
                await connection.execute(delete(battles).where(named).filter_by(kind="judge", winner=None))
                await connection.execute(update(battles).where(named).values(blank))
            if len(names) < BATCH:
                break

    async def _delete_conversation_sets(self, now: datetime, cutoff: datetime) -> None:
        created = conversation_sets.c.created
        async with self._database.write() as connection:
            await connection.execute(update(conversation_sets).where(created.is_(None)).values(created=now))
            await connection.execute(delete(conversation_sets).where(created < min(cutoff, now - EVALUATION_TIME)))
