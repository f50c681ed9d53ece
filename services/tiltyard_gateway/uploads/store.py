"""An upload's life: it is declared, its files are sent, it is submitted, and it is removed or expires.

One request at a time, across all gateways, holds a file's lease to write or remove it. Otherwise many half-sent copies
of one file could fill the store while they counted as one.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog

from tiltyard.errors import PermanentError
from tiltyard.file_names import is_weight_file
from tiltyard.uploads import Upload, UploadRequest, UploadUsage
from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.hub.cache import require_disk
from tiltyard_artifacts.hub.model_files import MAX_SMALL_FILES_BYTES, require_size
from tiltyard_artifacts.uploads import (
    UploadManifest,
    file_object,
    has_file,
    remove_file,
    remove_manifest,
    save_manifest,
)
from tiltyard_bus.leases import Leases, LeaseTaken
from tiltyard_db import Database
from tiltyard_gateway.auth.keys import Caller
from tiltyard_gateway.errors import Conflict, NotFound, TooLarge
from tiltyard_gateway.uploads.registry import UploadRegistry
from tiltyard_gateway.uploads.verification import require_declared_size, verified
from tiltyard_process.settings import Settings
from tiltyard_process.tasks import all_of

log = structlog.get_logger()

LEASE_SECONDS = 30.0
"""A killed gateway's file can be sent again, or removed, after this long."""
MAX_ARRIVING_FILES = 4
"""Of one owner, at one gateway. Each holds a part of a multipart upload in memory, so more wait for their turn."""


class UploadStore:
    def __init__(self, database: Database, leases: Leases, artifacts: Artifacts, settings: Settings) -> None:
        self._artifacts = artifacts
        self._settings = settings
        self._registry = UploadRegistry(database)
        self._leases = leases
        self._slots: dict[str, asyncio.Semaphore] = defaultdict(partial(asyncio.Semaphore, MAX_ARRIVING_FILES))

    async def declare(self, request: UploadRequest, caller: Caller) -> Upload:
        """Reserve room for an upload, and say which files it lacks. Every ceiling is checked here, before any byte."""
        manifest = UploadManifest(owner=caller.owner, files=request.files)
        absent = await self._absent_files(manifest)
        try:
            self._require_within_ceilings(manifest, absent)
        except PermanentError as error:
            raise TooLarge(str(error)) from error
        await self._registry.reserve(manifest, self._quota_of(caller))
        if not absent:
            await save_manifest(self._artifacts, manifest)
        arriving = [name for name in manifest.files if await self._leases.is_held(manifest.file_id(name))]
        missing = [name for name in absent if name not in arriving]
        return Upload(upload_id=manifest.upload_id, missing=missing, arriving=arriving)

    async def receive(
        self, upload_id: str, name: str, chunks: AsyncIterator[bytes], length: int | None, caller: Caller
    ) -> None:
        """Store one declared file. One that is stored already is never written again."""
        manifest = await self._find(upload_id, caller)
        if name not in manifest.files:
            raise NotFound(f"The upload {upload_id} has no file {name[:80]!r}. Send only those that were declared.")
        file, file_id = manifest.files[name], manifest.file_id(name)
        if length is not None:
            require_declared_size(name, file, length)

        async def store() -> None:
            await self._find(upload_id, caller)  # If it was removed while this waited, no quota would count the file.
            if not await has_file(self._artifacts, manifest, name):
                await remove_file(self._artifacts, file_id)  # What a killed gateway left of it counts for nobody.
                await self._artifacts.backend.put_stream(file_object(file_id), verified(name, file, chunks), file.size)

        renew = partial(self._registry.renew, upload_id)
        async with self._slots[manifest.owner]:
            await renew()
            try:
                await self._leases.run_holding(file_id, LEASE_SECONDS, store, on_renewal=renew)
            except LeaseTaken:
                busy = "Another request is sending or removing this file. Try again shortly."
                raise Conflict(busy, retry_after=5) from None

    async def claim(self, upload_id: str, caller: Caller) -> None:
        """Require that the caller may submit the upload, and keep it until the submission's record does."""
        manifest = await self._find(upload_id, caller)
        await self._registry.renew(upload_id)
        if absent := await self._absent_files(manifest):
            raise Conflict(f"The upload {upload_id} lacks {', '.join(absent[:3])}. Upload the folder again to resume.")
        await save_manifest(self._artifacts, manifest)

    async def usage(self, caller: Caller) -> UploadUsage:
        return await self._registry.usage(caller.owner, self._quota_of(caller), caller.can_see)

    async def remove(self, upload_id: str, caller: Caller) -> None:
        asked = datetime.now(UTC)
        manifest = await self._find(upload_id, caller)
        if users := (await self._registry.live_submissions()).get(upload_id):
            if seen := [record.submission_id for record in users if caller.can_see(record)]:
                raise Conflict(f"The upload {upload_id} is in use. Tear down {', '.join(seen)} first.")
            raise Conflict(f"The upload {upload_id} is in use by a submission that this key does not reach.")
        if not await self._remove_upload(manifest, unused_since=asked):
            raise Conflict(f"The upload {upload_id} has just been used again, so it stays.")
        await self._remove_unlisted_files()

    async def remove_expired(self) -> None:
        """Remove the uploads that nothing has used for the retention period. A live submission keeps its own in use."""
        cutoff = datetime.now(UTC) - timedelta(seconds=self._settings.upload_retention)
        if in_use := await self._registry.live_submissions():
            await self._registry.renew(*in_use)
        for upload_id in await self._registry.unused_since(cutoff):
            manifest = await self._registry.find(upload_id)
            if manifest and await self._remove_upload(manifest, unused_since=cutoff):
                log.info("Removed an unused upload", upload=upload_id, owner=manifest.owner)
        await self._remove_unlisted_files()

    async def _remove_upload(self, manifest: UploadManifest, *, unused_since: datetime) -> bool:
        """Remove an upload unless it was used after that time, and return whether it is gone."""
        if not await self._registry.forget(manifest, unused_since=unused_since):
            return False
        await remove_manifest(self._artifacts, manifest.upload_id)
        return True

    async def _remove_unlisted_files(self) -> None:
        for file_id, owner in (await self._registry.unlisted_files()).items():
            with suppress(LeaseTaken):  # A later pass gets it.
                await self._leases.run_holding(file_id, LEASE_SECONDS, partial(self._remove_file, file_id, owner))

    async def _remove_file(self, file_id: str, owner: str) -> None:
        """An upload that lists the file after this check sees the lease, waits, and then sends the file again."""
        if await self._registry.is_unlisted(file_id):
            await remove_file(self._artifacts, file_id)
            await self._registry.free(file_id, owner)

    async def _find(self, upload_id: str, caller: Caller) -> UploadManifest:
        """Another owner's upload gets the same answer as none, so that nobody can probe for one."""
        manifest = await self._registry.find(upload_id)
        reaches_all = caller.role == "admin" and not caller.held_to
        if manifest is None or not (manifest.owner == caller.owner or reaches_all):
            raise NotFound(
                f"This key has no upload {upload_id}. An upload is removed once it has been unused for "
                f"{self._settings.upload_retention / 3600:.3g} hours. Send it with `tiltyard submit FOLDER --upload`."
            )
        return manifest

    async def _absent_files(self, manifest: UploadManifest) -> list[str]:
        present = await all_of(has_file(self._artifacts, manifest, name) for name in manifest.files)
        return [name for name, is_present in zip(manifest.files, present, strict=True) if not is_present]

    def _require_within_ceilings(self, manifest: UploadManifest, absent: list[str]) -> None:
        sizes = {name: file.size for name, file in manifest.files.items()}
        weights = sum(size for name, size in sizes.items() if is_weight_file(name))
        require_size("the upload", weights, self._settings)
        if sum(sizes.values()) - weights > MAX_SMALL_FILES_BYTES:
            raise PermanentError(
                f"The upload's configuration and tokenizer files are over {MAX_SMALL_FILES_BYTES // 10**6} MB "
                "together. Remove those that the model does not use."
            )
        root = self._artifacts.backend.local_root
        if root and absent:  # The database and the stream are often on the same disk.
            existing = next(folder for folder in (root, *root.parents) if folder.exists())
            require_disk(existing, sum(sizes[name] for name in absent), self._settings)

    def _quota_of(self, caller: Caller) -> int:
        own = caller.key.upload_quota_gb if caller.key else None
        return round((self._settings.upload_quota_gb if own is None else own) * 1e9)
