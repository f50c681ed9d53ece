"""Rebuilds a database with the services' own folds, and nothing else of theirs, in one transaction."""

import gc
from collections import Counter
from collections.abc import AsyncIterator, Callable
from itertools import groupby, islice
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, SecretStr
from sqlalchemy import func, insert, inspect, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.errors import PermanentError
from tiltyard.events import HistoryLost, VoteHistoryLost
from tiltyard.records import Record
from tiltyard.secrecy import keep_secret
from tiltyard.textfiles import read_lines
from tiltyard.validation import LENIENT
from tiltyard_bus import Bus
from tiltyard_bus.export_format import from_line
from tiltyard_bus.history import BULK, PERMANENT_STREAMS, last_sequence, read_batches
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.streams import LIFE_CYCLE, VOTES
from tiltyard_db import open_database, tables
from tiltyard_manager.projector import Projector
from tiltyard_rater.projector import apply_votes
from tiltyard_settings import Settings

Part = TypeVar("Part")
Source = AsyncIterator[tuple[list[StoredMessage], int | None]]
"""Batches, each of one stream, with the number of messages that there should be in all."""

NOT_RESTORED = ["keys", "the text of battles, and battles that await a vote", "conversations sent for evaluations"]
_CURSORS = {LIFE_CYCLE.name: tables.manager_cursor, VOTES.name: tables.rater_cursor}


class Report(BaseModel):
    events: int
    submissions: int
    votes: int
    not_restored: list[str] = NOT_RESTORED

    def describe(self) -> str:
        return (
            f"Replayed {self.events:,} events: {self.submissions:,} submissions with their logs and ratings, and "
            f"{self.votes:,} votes.\nEvents cannot restore: {'; '.join(self.not_restored)}.\n"
            "Artifacts and running predictors are not in the database. Where they are gone too, redeploy."
        )


class Wholeness:
    """Refuses a history with a part missing."""

    def __init__(self) -> None:
        self.seen = Counter[str]()

    def check(self, messages: list[StoredMessage]) -> None:
        for message in messages:
            self.seen[message.stream] += 1
            if message.sequence != (expected := self.seen[message.stream]):
                raise PermanentError(
                    f"The history is truncated: {message.stream} has message {message.sequence} in place of {expected}"
                )
            if message.subject in (HistoryLost.TYPE, VoteHistoryLost.TYPE):
                raise PermanentError(
                    f"The history is truncated: {message.stream} was lost before {message.time:%Y-%m-%d %H:%M} UTC"
                )

    def finish(self, size: int | None) -> None:
        if self.seen.total() != size:
            raise PermanentError(f"The history is truncated: it has {self.seen.total():,} of {size or 'its'} events")


def target_of(into: str, settings: Settings) -> Settings:
    place = (
        {"database_url": SecretStr(into)}
        if "://" in into
        else {"database_url": None, "home": Path(into).expanduser().absolute()}
    )
    keep_secret((target := settings.model_copy(update=place)).secrets())
    return target


async def from_stream(bus: Bus) -> Source:
    ends = {stream: await last_sequence(bus, stream) for stream in PERMANENT_STREAMS}
    yield [], sum(ends.values())
    for stream, end in ends.items():
        async for messages in read_batches(bus, stream, through=end):
            yield messages, sum(ends.values())


async def from_file(path: Path) -> Source:
    def read(number: int, line: str) -> tuple[StoredMessage, int | None]:
        try:
            return from_line(line)
        except PermanentError as error:
            raise PermanentError(f"{path}, line {number}: {error}. The file is truncated or damaged.") from error

    lines = ((number, line.strip("\ufeff \t\n")) for number, line in enumerate(read_lines(path), 1))
    entries, empty = (read(number, line) for number, line in lines if line), True
    while chunk := list(islice(entries, BULK)):
        for _, group in groupby(chunk, key=lambda entry: entry[0].stream):
            yield [message for message, _ in group], chunk[-1][1]
        empty = False
    if empty:
        raise PermanentError(f"{path} holds no events. Make it with `tiltyard events export`.")


async def replay(source: Source, target: Settings, *, partial: bool = False) -> Report:
    projector, wholeness, events, size = Projector(target, None), Wholeness(), 0, None
    if target.database_url is None:
        target.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    async with open_database(target, migrating=False) as database, database.read() as connection:
        await _require_empty(connection)
    async with open_database(target) as database, database.write() as connection:
        async for messages, size in source:  # noqa: B007
            if not partial:
                _advising(wholeness.check, messages)
            if not messages or (cursor := _CURSORS.get(messages[0].stream)) is None:
                continue
            if cursor is tables.manager_cursor:
                await projector.apply(connection, messages)
            else:
                await apply_votes(None, target.voter_cap, connection, messages)
            await connection.execute(update(cursor).values(position=messages[-1].sequence, mark=messages[-1].time))
            events += len(messages)
            gc.collect(0)  # Queries leave cycles that hold on to their rows.
        if not partial:
            _advising(wholeness.finish, size)
        await _note_announced_ratings(connection)
        counts = [
            await connection.scalar(select(func.count()).select_from(t)) or 0
            for t in (tables.submissions, tables.counted_battles, tables.voided_battles)
        ]
    return Report(events=events, submissions=counts[0], votes=counts[1] - counts[2])


def _advising(check: Callable[[Part], None], part: Part) -> None:
    try:
        check(part)
    except PermanentError as error:
        raise PermanentError(
            f"{error}. Nothing was written. Use a whole export, without filters, or --partial."
        ) from None


async def _require_empty(connection: AsyncConnection) -> None:
    present = await connection.run_sync(lambda sync: inspect(sync).get_table_names())
    for table in (tables.submissions, tables.folded_events, tables.counted_battles, tables.battles, tables.api_keys):
        if table.name in present and await connection.scalar(select(1).select_from(table).limit(1)):
            raise PermanentError("The target has data already. Replay into a new home or an empty database.")


async def _note_announced_ratings(connection: AsyncConnection) -> None:
    """So that a rater goes on from the ratings that the records have, at positions beyond theirs."""
    number, latest, records = 0, 0, tables.submissions.c
    while rows := (
        await connection.execute(
            select(records.number, records.record).where(records.number > number).order_by(records.number).limit(500)
        )
    ).all():
        number, kept = rows[-1].number, []
        for record in (Record.model_validate_json(row.record, context=LENIENT) for row in rows):
            for kind, rating in record.ratings.items():
                latest = max(latest, rating.position)
                kept.append(
                    {
                        "kind": kind,
                        "submission_id": record.submission_id,
                        "rating": rating.model_dump_json(exclude={"rivals"}),
                    }
                )
        if kept:
            await connection.execute(insert(tables.announced_ratings), kept)
    cursor = tables.rater_cursor.c
    await connection.execute(
        update(tables.rater_cursor)
        .where(cursor.position < latest)
        .values(base=latest - cursor.position, position=latest)
    )
