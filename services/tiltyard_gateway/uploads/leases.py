"""Lets one request at a time, across all gateways, write or remove an uploaded file.

Otherwise many half-sent copies of one file could fill the store while they counted as one.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn

from sqlalchemy import ColumnElement, select, update

from tiltyard.errors import TransientError
from tiltyard_db import Database
from tiltyard_db.tables import upload_files
from tiltyard_gateway.errors import Conflict
from tiltyard_process.tasks import until_first_ends

LEASE = timedelta(seconds=30)
"""A killed gateway's file can be sent again after this long."""
RENEW_EVERY_SECONDS = 10.0


class FileBusy(Conflict):
    def __init__(self) -> None:
        super().__init__("Another request is sending or removing this file. Try again shortly.", retry_after=5)


class FileLeases:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def held_among(self, file_ids: Collection[str]) -> set[str]:
        query = select(upload_files.c.file_id).where(upload_files.c.file_id.in_(file_ids), ~_is_free())
        async with self._database.read() as connection:
            return set(await connection.scalars(query))

    async def run_holding(
        self,
        file_id: str,
        work: Callable[[], Coroutine[Any, Any, None]],
        on_renewal: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Do `work` under the file's lease. Raises FileBusy if another has the lease, or takes it over."""
        holder = uuid.uuid4().hex
        is_ours = upload_files.c.holder == holder

        async def keep_renewing() -> NoReturn:
            while True:
                await asyncio.sleep(RENEW_EVERY_SECONDS)
                with suppress(TransientError):  # A short outage of the database must not cost an hour's upload.
                    if not await self._assign(file_id, holder, is_ours):
                        raise FileBusy
                    if on_renewal:
                        await on_renewal()

        if not await self._assign(file_id, holder, _is_free()):
            raise FileBusy
        try:
            await until_first_ends(work(), keep_renewing())
        finally:
            with suppress(TransientError):  # It runs out by itself.
                await self._assign(file_id, None, is_ours)

    async def _assign(self, file_id: str, holder: str | None, condition: ColumnElement[bool]) -> bool:
        held_until = datetime.now(UTC) + LEASE if holder else None
        statement = update(upload_files).where(upload_files.c.file_id == file_id, condition)
        async with self._database.write() as connection:
            result = await connection.execute(statement.values(holder=holder, held_until=held_until))
        return result.rowcount > 0


def _is_free() -> ColumnElement[bool]:
    return upload_files.c.held_until.is_(None) | (upload_files.c.held_until < datetime.now(UTC))
