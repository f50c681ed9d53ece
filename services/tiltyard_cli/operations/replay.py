"""Rebuilds a database with the services' own folds, and nothing else of theirs, in one transaction."""

import gc
from collections.abc import AsyncIterator, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, SecretStr
from sqlalchemy import func, insert, inspect, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.errors import PermanentError
from tiltyard.states import SubmissionState
from tiltyard.validation import LENIENT
from tiltyard_bus import Bus
from tiltyard_bus.export_format import from_line
from tiltyard_bus.history import BULK, PERMANENT_STREAMS, last_sequence, read_batches
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.streams import LIFE_CYCLE, VOTES
from tiltyard_cli.operations.completeness import CompletenessCheck
from tiltyard_db import open_database, tables
from tiltyard_manager.configuration import configuration_of
from tiltyard_process.private_files import create_private_folder
from tiltyard_process.secrecy import keep_secret
from tiltyard_process.settings import Settings
from tiltyard_process.textfiles import read_lines
from tiltyard_rater.projector import apply_votes
from tiltyard_rater.ratings import UNRATED, announced_row
from tiltyard_upgrade.database import upgrade_database
from tiltyard_upgrade.events import upcast
from tiltyard_upgrade.life_cycle.replaying import Apply, replaying_life_cycle

NOT_RESTORED = ["keys", "the text of battles, and battles that await a vote", "conversations sent for evaluations"]
_CURSORS = {LIFE_CYCLE.name: tables.manager_cursor, VOTES.name: tables.rater_cursor}


class Batch(NamedTuple):
    """Messages of one stream, with the number that the whole history should have."""

    messages: list[StoredMessage]
    expected_total: int | None


EventBatches = AsyncIterator[Batch]


class ReplayReport(BaseModel):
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


def target_settings(into: str, settings: Settings) -> Settings:
    """Make the settings of the place to replay into, which is a database's URL or a home."""
    if "://" in into:
        target = settings.model_copy(update={"database_url": SecretStr(into)})
    else:
        target = settings.model_copy(update={"database_url": None, "home": Path(into).expanduser().absolute()})
    keep_secret(target.secrets())
    return target


async def from_stream(bus: Bus) -> EventBatches:
    ends = {stream: await last_sequence(bus, stream) for stream in PERMANENT_STREAMS}
    total = sum(ends.values())
    yield Batch([], total)  # So that the total is known even if the streams yield nothing.
    for stream, end in ends.items():
        async for messages in read_batches(bus, stream, through=end):
            yield Batch(messages, total)


async def from_file(path: Path) -> EventBatches:
    entries = _parse_export(path)
    empty = True
    while chunk := list(islice(entries, BULK)):
        empty = False
        _, expected_total = chunk[-1]
        messages = (message for message, _ in chunk)
        for _, of_one_stream in groupby(messages, key=lambda message: message.stream):
            yield Batch(list(of_one_stream), expected_total)
    if empty:
        raise PermanentError(f"{path} holds no events. Make it with `tiltyard events export`.")


def _parse_export(path: Path) -> Iterator[tuple[StoredMessage, int | None]]:
    """Yield each line's message, with the size that the line gives for the whole export."""
    for number, line in enumerate(read_lines(path), 1):
        if content := line.strip():
            try:
                yield from_line(content)
            except PermanentError as error:
                raise PermanentError(f"{path}, line {number}: {error}. The file is truncated or damaged.") from error


async def replay(source: EventBatches, target: Settings, *, partial: bool = False) -> ReplayReport:
    """Fill an empty database from a history. Unless `partial` is set, one with a part missing writes nothing."""
    if target.database_url is None:
        create_private_folder(target.home)
    async with open_database(target, checking=False) as database, database.read() as connection:
        await _require_empty(connection)
    await upgrade_database(target)  # An earlier version may have made it.
    async with open_database(target) as database, database.write() as connection:
        async with replaying_life_cycle(connection, configuration_of(target)) as apply_life_cycle:
            events = await _apply_history(connection, source, apply_life_cycle, target.voter_cap, partial)
        await _restore_announced_ratings(connection)
        submissions = await connection.scalar(select(func.count()).select_from(tables.submissions)) or 0
        counts = tables.pair_counts.c
        votes = await connection.scalar(select(func.sum(counts.wins + counts.losses + counts.ties))) or 0
    return ReplayReport(events=events, submissions=submissions, votes=votes)


async def _apply_history(
    connection: AsyncConnection, source: EventBatches, apply_life_cycle: Apply, voter_cap: int, partial: bool
) -> int:
    """Give each batch to its stream's projector, and return the number of events that were applied."""
    completeness = CompletenessCheck("Nothing was written. Use a whole export, without filters, or --partial.")
    events = 0
    expected_total = None
    async for batch in source:
        messages, expected_total = batch
        if not partial:
            completeness.check(messages)
        if not messages or messages[0].stream not in _CURSORS:
            continue
        stream = messages[0].stream
        upcast_messages = list(map(upcast, messages))
        if stream == LIFE_CYCLE.name:
            await apply_life_cycle(upcast_messages)
        else:
            await apply_votes(None, voter_cap, connection, upcast_messages)
        last = messages[-1]
        await connection.execute(update(_CURSORS[stream]).values(position=last.sequence, mark=last.time))
        events += len(messages)
        gc.collect(0)  # Queries leave cycles that hold on to their rows.
    if not partial:
        completeness.finish(expected_total)
    return events


async def _require_empty(connection: AsyncConnection) -> None:
    present = await connection.run_sync(lambda sync: inspect(sync).get_table_names())
    for table in (tables.submissions, tables.folded_events, tables.counted_battles, tables.battles, tables.api_keys):
        if table.name in present and await connection.scalar(select(1).select_from(table).limit(1)):
            raise PermanentError("The target has data already. Replay into a new home or an empty database.")


async def _restore_announced_ratings(connection: AsyncConnection) -> None:
    """Have a rater go on from the ratings that the records have, at positions beyond theirs."""
    latest, rows = 0, []
    # The records are streamed, since all of them with their rivals would take much memory.
    async for stored in await connection.stream_scalars(select(tables.submissions.c.record)):
        record = SubmissionState.model_validate_json(stored, context=LENIENT)
        for kind, rating in (*record.ratings.items(), (UNRATED, record.unrated)):
            if rating:
                latest = max(latest, rating.position)
                rows.append(announced_row(kind, record.submission_id, rating))
    if rows:
        await connection.execute(insert(tables.announced_ratings), rows)
    cursor = tables.rater_cursor.c
    await connection.execute(
        update(tables.rater_cursor)
        .where(cursor.position < latest)
        .values(base=latest - cursor.position, position=latest)
    )
