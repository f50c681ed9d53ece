"""Removes from the gateway's tables what has had its time. Votes and ratings need none of it.

That is battles that got no vote or rate nobody, lazy battles, chat text that is older than the operator allows,
conversations of past evaluations, and expired sessions and tickets.

Version 0.1.0 had no vote window, so for what it stored the window begins at the upgrade.
"""

import math
from datetime import UTC, datetime, timedelta

import structlog
from pydantic import BaseModel
from sqlalchemy import Column, ColumnElement, case, delete, select, update

from tiltyard_bus import Bus
from tiltyard_bus.buckets import Bucket
from tiltyard_db import Database
from tiltyard_db.tables import battles, conversation_sets, installation, lazy_battles, sessions, sign_in_tickets
from tiltyard_gateway.arena.old_backups import NO_TEXT, blank_backups
from tiltyard_gateway.arena.votes import JUDGED_KINDS, UNRATED_KINDS
from tiltyard_process.settings import Settings

log = structlog.get_logger()

DEFAULT_CHAT_RETENTION = 90 * 86_400
BACKUP_PAUSE = 3600.0
"""Seconds between passes through the backups, which have no index to help."""
BATCH = 2000
SHORTEST_PAUSE = 0.5
LONGEST_PAUSE = 60.0
EVALUATION_TIME = timedelta(days=1)
"""A set of conversations is needed until its evaluation has been played."""
LAZY_WINDOW = 23 * 3600
"""Seconds in which a lazy battle takes a signal. With an hour to spare, none is kept for a day."""
_EPOCH = datetime.fromtimestamp(0, UTC)


class _FirstStart(BaseModel):
    time: datetime


async def first_start(bus: Bus) -> datetime:
    """When a gateway with a vote window first started. If the bus loses it, things are only kept for longer."""
    bucket = await Bucket.open(bus, "retention", _FirstStart)
    first = await bucket.change("first_start", lambda stored: stored or _FirstStart(time=datetime.now(UTC)))
    return first.time


async def chat_retention(database: Database, settings: Settings) -> float:
    """Seconds that chat text and voters' names are kept, which may be infinite. An upgrade never brings a limit."""
    if settings.chat_retention is not None:
        return settings.chat_retention
    async with database.read() as connection:
        is_unlimited = await connection.scalar(select(installation.c.keeps_text_for_ever))
    return math.inf if is_unlimited else DEFAULT_CHAT_RETENTION


def warn_if_unlimited(seconds: float, settings: Settings) -> None:
    if math.isinf(seconds) and settings.chat_retention is None:
        log.warning(
            "This installation is older than the limit on chat text, so it keeps that and voters' names for ever. "
            f"Set TILTYARD_CHAT_RETENTION={DEFAULT_CHAT_RETENTION} to keep them for 90 days, as a new one does, "
            "or TILTYARD_CHAT_RETENTION=forever to go on without this warning."
        )


class Retention:
    def __init__(self, database: Database, settings: Settings, since: datetime = _EPOCH) -> None:
        """No vote window begins before `since`."""
        self._since = since
        self._database = database
        self._vote_window = settings.vote_window
        self._settings = settings
        self._blanked_before = _EPOCH
        self._backups_due = _EPOCH

    @property
    def pause(self) -> float:
        """Seconds between passes."""
        return min(self._shortest_period + SHORTEST_PAUSE, LONGEST_PAUSE)

    @property
    def _shortest_period(self) -> float:
        limit = self._settings.chat_retention
        return self._vote_window if limit is None else min(self._vote_window, limit)

    async def remove_expired(self) -> None:
        now = datetime.now(UTC)
        for tokens in (sessions, sign_in_tickets):
            await self._delete(tokens.c.sha256, tokens.c.expires < now)
        too_old_to_vote = battles.c.created < self._vote_cutoff(now)
        await self._delete(battles.c.battle_id, too_old_to_vote & battles.c.winner.is_(None))
        await self._delete(battles.c.battle_id, too_old_to_vote & battles.c.kind.in_(UNRATED_KINDS))
        too_old_to_signal = lazy_battles.c.created < seconds_before(now, min(self._vote_window, LAZY_WINDOW))
        await self._delete(lazy_battles.c.battle_id, too_old_to_signal & lazy_battles.c.settled)
        limit = await chat_retention(self._database, self._settings)
        expiry = seconds_before(now, limit)
        await self._delete_conversation_sets(now, expiry)
        if math.isinf(limit):
            return
        await self._blank_lazy_battles(expiry)
        await self._blank_battles(expiry)
        if now >= self._backups_due:
            self._backups_due = now + timedelta(seconds=min(limit, BACKUP_PAUSE))
            await blank_backups(self._database, expiry)

    def _vote_cutoff(self, now: datetime) -> datetime:
        """What was stored before this time has had its whole vote window."""
        cutoff = seconds_before(now, self._vote_window)
        return cutoff if cutoff >= self._since else _EPOCH

    async def _delete(self, key: Column[str], due: ColumnElement[bool]) -> None:
        """Delete in batches, so that no other writer waits long."""
        while True:
            async with self._database.read() as connection:
                names = list(await connection.scalars(select(key).where(due).limit(BATCH)))
            if not names:
                return
            async with self._database.write() as connection:
                # The condition is checked again, since a vote may have come meanwhile.
                await connection.execute(delete(key.table).where(key.in_(names), due))

    async def _blank_lazy_battles(self, cutoff: datetime) -> None:
        """These go first, since a signal copies one to the battles. Its voter's name stays, for the cap on voters."""
        due = lazy_battles.c.created.between(self._blanked_before, cutoff), lazy_battles.c.conversation != ""
        async with self._database.write() as connection:
            await connection.execute(update(lazy_battles).where(*due).values(NO_TEXT))

    async def _blank_battles(self, cutoff: datetime) -> None:
        due = battles.c.created.between(self._blanked_before, cutoff), battles.c.conversation != ""
        # Until its vote, a battle counts as its conversation, whose digest gives nothing away.
        blank = {**NO_TEXT, "voter": None, "counts_as": case((battles.c.winner.is_(None), battles.c.counts_as))}
        while True:
            async with self._database.write() as connection:
                names = list(await connection.scalars(select(battles.c.battle_id).where(*due).limit(BATCH)))
                named = battles.c.battle_id.in_(names)
                # A judge must not be handed blank replies, while a person has seen them and may still vote.
                await connection.execute(
                    delete(battles).where(named, battles.c.kind.in_(JUDGED_KINDS)).filter_by(winner=None)
                )
                await connection.execute(update(battles).where(named).values(blank))
            if len(names) < BATCH:
                break
        # A battle that was being stored during this pass is caught by the next.
        self._blanked_before = cutoff - timedelta(minutes=5)

    async def _delete_conversation_sets(self, now: datetime, expiry: datetime) -> None:
        created = conversation_sets.c.created
        cutoff = min(max(self._vote_cutoff(now), expiry), now - EVALUATION_TIME)
        async with self._database.write() as connection:
            await connection.execute(update(conversation_sets).where(created.is_(None)).values(created=now))
            await connection.execute(delete(conversation_sets).where(created < cutoff))


def seconds_before(now: datetime, seconds: float) -> datetime:
    """The time so many seconds earlier. A setting may be too large for a date, so it stops at 1970."""
    return now - timedelta(seconds=min(seconds, now.timestamp()))
