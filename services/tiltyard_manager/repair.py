"""Mends the records that the first version of the rules stored from a bad event, and that cannot be used.

Each is rebuilt from the stream, where that event is now refused, so the database equals a replay again. No other
record is touched.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import structlog
from sqlalchemy import delete, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.errors import PermanentError
from tiltyard.records import Record
from tiltyard.validation import validate
from tiltyard_bus.history import read_batches
from tiltyard_bus.number_limits import require_usable_numbers
from tiltyard_bus.streams import LIFE_CYCLE
from tiltyard_db import Database, open_database
from tiltyard_db.queries import stored_configuration
from tiltyard_db.tables import answers, logs, manager_cursor, rating_history, submissions
from tiltyard_manager.projector import Projector
from tiltyard_manager.unit_of_work import as_stored
from tiltyard_service import Context

log = structlog.get_logger()

_OPTIONAL = [name for name, field in Record.model_fields.items() if not field.is_required()]


async def repair_records(context: Context, database: Database) -> None:
    """Does nothing once the fold has passed to later rules, which store no such record."""
    async with database.snapshot() as connection:
        configured = await stored_configuration(connection)
        if configured and configured.rules >= 2:
            return
        cursor = (await connection.execute(select(manager_cursor))).one()
        rows = await connection.execute(select(submissions.c.submission_id, submissions.c.record))
        stored = ((name, json.loads(text)) for name, text in rows)
        damaged = {name: fields for name, fields in stored if not _is_usable(fields)}
    if not damaged:
        return
    log.warning("Rebuilding records that a bad event had damaged", submissions=list(damaged))
    with tempfile.TemporaryDirectory() as home:
        scratch_settings = context.settings.model_copy(update={"home": Path(home), "database_url": None})
        async with open_database(scratch_settings) as scratch, scratch.write() as replayed:
            is_whole = cursor.base == 0 and await _replay(context, replayed, through=cursor.position)
            async with database.write() as connection:
                for name, fields in damaged.items():
                    if is_whole:
                        await _copy_submission(name, replayed, connection)
                    else:
                        await _drop_unusable_figures(name, fields, connection)
                # A gateway reads again what has changed since the position that it has seen.
                mended = submissions.c.submission_id.in_(damaged)
                await connection.execute(update(submissions).where(mended).values(changed=cursor.position + 1))


def _is_usable(fields: dict[str, Any]) -> bool:
    try:
        require_usable_numbers(validate(Record, fields, lenient=True), "record")
    except (PermanentError, OverflowError):
        return False
    return True


async def _replay(context: Context, connection: AsyncConnection, through: int) -> bool:
    """Folds the stream up to `through`, and returns whether it still had all of those events."""
    projector = Projector(context.settings, None)
    count = 0
    async for messages in read_batches(context.bus, LIFE_CYCLE, through=through):
        await projector.apply(connection, messages)
        count += len(messages)
    return count == through


async def _copy_submission(name: str, source: AsyncConnection, target: AsyncConnection) -> None:
    """Replaces a submission's rows. One that is now refused has none, and its request gets the refusal."""
    request_ids = list(await target.scalars(select(answers.c.request_id).where(answers.c.submission_id == name)))
    number = await target.scalar(select(submissions.c.number).where(submissions.c.submission_id == name))
    for table in (submissions, logs, rating_history, answers):
        own = answers.c.request_id.in_(request_ids) if table is answers else table.c.submission_id == name
        await target.execute(delete(table).where(own))
        found = await source.execute(select(table).where(own).order_by(*table.primary_key))
        for row in found.mappings():
            # A row's number is its own database's. The submission keeps its place in the list.
            values = {column: value for column, value in row.items() if column != "number"}
            if table is submissions:
                values["number"] = number
            await target.execute(insert(table), values)


async def _drop_unusable_figures(name: str, fields: dict[str, Any], connection: AsyncConnection) -> None:
    """Without the history, a record keeps all that can be used. If that is not its submission, nothing is left."""
    required = {field: value for field, value in fields.items() if field not in _OPTIONAL}
    own = submissions.c.submission_id == name
    if not _is_usable(required):
        log.error("Removing a submission that cannot be read", submission_id=name, record=json.dumps(fields))
        await connection.execute(delete(submissions).where(own))
        await connection.execute(delete(logs).where(logs.c.submission_id == name))
        return
    usable = {field: value for field, value in fields.items() if _is_usable(required | {field: value})}
    record = validate(Record, usable, lenient=True)
    await connection.execute(update(submissions).where(own).values(record=as_stored(record)))
