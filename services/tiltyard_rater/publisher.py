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
from tiltyard_rater.ratings import announced_row, compute_ratings, has_changed, is_urgent
from tiltyard_service import Context
from tiltyard_tasks import Wakeup

MAX_DELAY_INTERVALS = 10
"""A change that is not urgent waits at most this many intervals."""


class RatingPublisher:
    def __init__(self, context: Context, database: Database) -> None:
        self.wakeup = Wakeup()
        self._context = context
        self._database = database
        # The position and the time at which every change had last been announced.
        self._announced_position: int | None = None
        self._announced_time = 0.0

    async def step(self) -> None:
        """Announce what new votes have changed, or wait for new votes."""
        async with self._database.read() as connection:
            cursor = (await connection.execute(select(rater_cursor))).one()
        if cursor.position == self._announced_position or cursor.position < cursor.recounted:
            await self.wakeup.wait(at_most=1.0)
            return
        interval = self._context.settings.rating_interval
        overdue = time.monotonic() - self._announced_time >= MAX_DELAY_INTERVALS * interval
        complete = [await self.announce(kind, everything=overdue) for kind in get_args(VoteKind)]
        if all(complete):
            self._announced_position = cursor.position
            self._announced_time = time.monotonic()
        await asyncio.sleep(interval)

    async def announce(self, kind: VoteKind, everything: bool) -> bool:
        """Fit the ratings, and announce the urgent changes or all of them. Return whether none is left for later."""
        async with self._database.read() as connection:
            cursor = (await connection.execute(select(rater_cursor))).one()
            pairs = {pair: count for pair, count in (await all_pairs(connection)).items() if pair.kind == kind}
            rows = await connection.execute(select(announced_ratings).where(announced_ratings.c.kind == kind))
            if cursor.position < cursor.recounted or cursor.base != await connection.scalar(
                select(rater_cursor.c.base)
            ):
                return False  # The votes are being counted again.
        old = {row.submission_id: Rating.model_validate_json(row.rating) for row in rows}
        new = await asyncio.to_thread(compute_ratings, pairs, {name: rating.position for name, rating in old.items()})
        # A recount's positions begin at the base, so any rating from before it is announced again.
        changed = [
            name
            for name in new
            if has_changed(new[name], old.get(name)) or old[name].position < cursor.base <= cursor.recounted
        ]
        for name in old.keys() - new.keys():
            await self._withdraw(kind, name, cursor.position)
        due = {name: new[name] for name in changed if everything or is_urgent(new[name], old.get(name))}
        if due:
            await self._publish(kind, due)
        return len(due) == len(changed)

    async def _withdraw(self, kind: VoteKind, submission_id: str, position: int) -> None:
        withdrawn = RatingWithdrawn(submission_id=submission_id, kind=kind, position=position)
        await self._context.bus.emit(withdrawn, cause=f"{kind}/{submission_id}", ordinal=position)
        async with self._database.write() as connection:
            await connection.execute(delete(announced_ratings).filter_by(kind=kind, submission_id=submission_id))

    async def _publish(self, kind: VoteKind, ratings: dict[str, Rating]) -> None:
        for submission_id, rating in ratings.items():
            rated = Rated(submission_id=submission_id, kind=kind, rating=rating)
            await self._context.bus.emit(rated, cause=f"{kind}/{submission_id}", ordinal=rating.position)
        rows = [announced_row(kind, submission_id, rating) for submission_id, rating in ratings.items()]
        async with self._database.write() as connection:
            await connection.execute(insert_or_update(connection, announced_ratings), rows)
