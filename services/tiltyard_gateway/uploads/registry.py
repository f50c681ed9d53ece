"""Which uploads each owner has, and the room that their files take. The store itself says which files have arrived.

A file's room is reserved when it is declared, under a lock on its owner, and is freed only after the file is removed.
So no number of concurrent requests, at any number of gateways, gets past a quota.
"""

import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from rich import filesize
from sqlalchemy import ColumnElement, delete, exists, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.states import SubmissionState
from tiltyard.uploads import UploadFile, UploadSummary, UploadUsage
from tiltyard_artifacts.uploads import UploadManifest
from tiltyard_db import Database
from tiltyard_db.database import insert_if_new, insert_or_update
from tiltyard_db.queries import live_records
from tiltyard_db.tables import upload_entries, upload_files, uploads
from tiltyard_gateway.errors import TooLarge

MAX_UPLOADS = 1000
"""Of one owner. Empty files take no quota, but they do take rows."""

_IS_UNLISTED = ~exists().where(upload_entries.c.file_id == upload_files.c.file_id)


class UploadRegistry:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def reserve(self, manifest: UploadManifest, quota: int) -> None:
        """Enter an upload, or renew it. One that would take its owner past the quota leaves no row."""
        owner, upload_id = manifest.owner, manifest.upload_id
        entries = [
            {"upload_id": upload_id, "name": name, "file_id": manifest.file_id(name), **file.model_dump()}
            for name, file in manifest.files.items()
        ]
        files = [{"file_id": entry["file_id"], "owner": owner, "size": entry["size"]} for entry in entries]
        upload = {"upload_id": upload_id, "owner": owner, "last_used": datetime.now(UTC)}
        async with self._write_as(owner) as connection:
            before = await _bytes_used(connection, owner)
            await connection.execute(insert_or_update(connection, uploads), upload)
            await connection.execute(insert_if_new(connection, upload_entries), entries)
            await connection.execute(insert_if_new(connection, upload_files), files)
            _require_within_quota(before, await _bytes_used(connection, owner), quota)
            count = await connection.scalar(select(func.count()).where(uploads.c.owner == owner))
            if count and count > MAX_UPLOADS:
                raise TooLarge(
                    f"An owner may have {MAX_UPLOADS:,} uploads. Remove some with `tiltyard uploads remove`."
                )

    async def find(self, upload_id: str) -> UploadManifest | None:
        query = select(uploads.c.owner, upload_entries).where(
            uploads.c.upload_id == upload_id, upload_entries.c.upload_id == uploads.c.upload_id
        )
        async with self._database.read() as connection:
            rows = (await connection.execute(query.order_by(upload_entries.c.name))).all()
        if not rows:
            return None
        files = {row.name: UploadFile(size=row.size, sha256=row.sha256) for row in rows}
        return UploadManifest(owner=rows[0].owner, files=files)

    async def renew(self, *upload_ids: str) -> None:
        """Start their retention period again."""
        renewal = update(uploads).where(uploads.c.upload_id.in_(upload_ids)).values(last_used=datetime.now(UTC))
        async with self._database.write() as connection:
            await connection.execute(renewal)

    async def usage(self, owner: str, quota: int, can_see: Callable[[SubmissionState], bool]) -> UploadUsage:
        query = (
            select(uploads.c.upload_id, uploads.c.last_used, func.sum(upload_entries.c.size).label("size"))
            .where(uploads.c.owner == owner, upload_entries.c.upload_id == uploads.c.upload_id)
            .group_by(uploads.c.upload_id, uploads.c.last_used)
            .order_by(uploads.c.last_used)
        )
        users = await self.live_submissions()
        async with self._database.read() as connection:
            rows = (await connection.execute(query)).mappings().all()
            used = await _bytes_used(connection, owner)
        summaries = []
        for row in rows:
            seen = [record.submission_id for record in users.get(row["upload_id"], []) if can_see(record)]
            summaries.append(UploadSummary(**row, submissions=seen))
        return UploadUsage(uploads=summaries, used=used, quota=quota)

    async def live_submissions(self) -> dict[str, list[SubmissionState]]:
        """The submissions whose runs have not ended, by the upload that they name."""
        async with self._database.read() as connection:
            records = await live_records(connection)
        users: dict[str, list[SubmissionState]] = {}
        for record in records.values():
            upload_id = getattr(record.submission, "upload", None)
            if upload_id and not record.run_ended:
                users.setdefault(upload_id, []).append(record)
        return users

    async def unused_since(self, time: datetime) -> list[str]:
        async with self._database.read() as connection:
            return list(await connection.scalars(select(uploads.c.upload_id).where(uploads.c.last_used <= time)))

    async def forget(self, manifest: UploadManifest, *, unused_since: datetime) -> bool:
        """Delete an upload unless it was used after that time, and return whether it is gone. Its files stay."""
        is_this = uploads.c.upload_id == manifest.upload_id
        async with self._write_as(manifest.owner) as connection:
            await connection.execute(delete(uploads).where(is_this, uploads.c.last_used <= unused_since))
            if await connection.scalar(select(exists().where(is_this))):
                return False
            await connection.execute(delete(upload_entries).filter_by(upload_id=manifest.upload_id))
        return True

    async def unlisted_files(self, *conditions: ColumnElement[bool]) -> dict[str, str]:
        """The files that no upload lists any more: each one's owner, by its id."""
        query = select(upload_files.c.file_id, upload_files.c.owner).where(_IS_UNLISTED, *conditions)
        async with self._database.read() as connection:
            return {row.file_id: row.owner for row in await connection.execute(query)}

    async def is_unlisted(self, file_id: str) -> bool:
        return bool(await self.unlisted_files(upload_files.c.file_id == file_id))

    async def free(self, file_id: str, owner: str) -> None:
        """Give back the room of a file that has been removed, unless a new upload has listed it meanwhile."""
        async with self._write_as(owner) as connection:
            await connection.execute(delete(upload_files).where(upload_files.c.file_id == file_id, _IS_UNLISTED))

    @asynccontextmanager
    async def _write_as(self, owner: str) -> AsyncIterator[AsyncConnection]:
        """One transaction at a time for each owner. SQLite has only one writer anyway."""
        async with self._database.write() as connection:
            if connection.dialect.name == "postgresql":
                lock = int.from_bytes(hashlib.sha256(f"uploads {owner}".encode()).digest()[:8], signed=True)
                await connection.execute(select(func.pg_advisory_xact_lock(lock)))
            yield connection


async def _bytes_used(connection: AsyncConnection, owner: str) -> int:
    return int(await connection.scalar(select(func.sum(upload_files.c.size)).where(upload_files.c.owner == owner)) or 0)


def _require_within_quota(before: int, after: int, quota: int) -> None:
    """An upload that needs no more room passes, even if another key of the owner has a larger quota and used it."""
    if quota == 0:
        raise TooLarge("This key may not upload: its quota is 0. The operator can make one with --upload-quota.")
    if after <= max(quota, before):
        return
    needed = after - before
    fix = "Free some with `tiltyard uploads remove`, or ask" if needed <= quota else "Ask"
    raise TooLarge(
        f"The upload needs {filesize.decimal(needed)}, and this key's quota is {filesize.decimal(quota)}, of which "
        f"{filesize.decimal(before)} is in use. {fix} the operator for a key with a larger --upload-quota."
    )
