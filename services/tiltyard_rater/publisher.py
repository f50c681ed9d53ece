"""Fits the ratings while votes arrive, and announces the ones that changed."""

import asyncio
import time
from typing import get_args

from sqlalchemy import delete, select

from tiltyard.events import Rated, RatingWithdrawn
from tiltyard.ratings import Rating, VoteKind
from tiltyard_db import Database
from tiltyard_db.database import insert_or_update
from tiltyard_db.tables import announced_ratings, rater_cursor
from tiltyard_rater.projector import all_pairs
from tiltyard_rater.ratings import compute_ratings, has_changed, is_urgent
from tiltyard_service import Context
from tiltyard_tasks import Wakeup

PATIENCE = 10
"""A change that is not urgent waits at most this many intervals."""


class RatingPublisher:
    def __init__(self, context: Context, database: Database) -> None:
        self.wakeup = Wakeup()
        self._context = context
        self._database = database
        self._complete_at = -1
        self._last_complete = 0.0

    async def once(self) -> None:
        async with self._database.read() as connection:
            at = (await connection.execute(select(rater_cursor))).one()
        if (position := at.position) == self._complete_at or position < at.recounted:
            await self.wakeup.wait(at_most=1.0)
            return
        interval = self._context.settings.rating_interval
        everything = time.monotonic() - self._last_complete >= PATIENCE * interval
        held_back = [await self.announce(kind, everything) for kind in get_args(VoteKind)]
        if not any(held_back):
            self._complete_at, self._last_complete = position, time.monotonic()
        await asyncio.sleep(interval)

    async def announce(self, kind: VoteKind, everything: bool) -> int:
        """Returns how many changes it held back."""
        async with self._database.read() as connection:
            at = (await connection.execute(select(rater_cursor))).one()
            pairs = {pair: count for pair, count in (await all_pairs(connection)).items() if pair.kind == kind}
            rows = await connection.execute(select(announced_ratings).where(announced_ratings.c.kind == kind))
            if at.position < at.recounted or at.base != await connection.scalar(select(rater_cursor.c.base)):
                return 1  # The votes are being counted again.
        old = {row.submission_id: Rating.model_validate_json(row.rating) for row in rows}
        new = await asyncio.to_thread(compute_ratings, pairs, {name: rating.position for name, rating in old.items()})
        # A recount's positions begin at the base, so any rating from before it is announced again.
        changed = [
            name
            for name in new
            if has_changed(new[name], old.get(name)) or old[name].position < at.base <= at.recounted
        ]
        for name in old.keys() - new.keys():
            withdrawn = RatingWithdrawn(submission_id=name, kind=kind, position=at.position)
            await self._context.bus.emit(withdrawn, cause=f"{kind}/{name}", ordinal=at.position)
            async with self._database.write() as connection:
                await connection.execute(delete(announced_ratings).filter_by(kind=kind, submission_id=name))
        due = [name for name in changed if everything or is_urgent(new[name], old.get(name))]
        for name in due:
            rated = Rated(submission_id=name, kind=kind, rating=new[name])
            await self._context.bus.emit(rated, cause=f"{kind}/{name}", ordinal=new[name].position)
        if due:
            kept = [
                {"kind": kind, "submission_id": n, "rating": new[n].model_dump_json(exclude={"rivals"})} for n in due
            ]
            async with self._database.write() as connection:
                await connection.execute(insert_or_update(connection, announced_ratings), kept)
        return len(changed) - len(due)
