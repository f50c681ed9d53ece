"""Removes the uploads that nothing has used for the retention period. A live submission keeps its upload in use."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog

from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.uploads import UploadManifest, remove_file, remove_manifest
from tiltyard_bus.leases import Leases, LeaseTaken
from tiltyard_gateway.uploads.registry import UploadRegistry

log = structlog.get_logger()

LEASE_SECONDS = 30.0
"""A killed gateway's file can be sent again, or removed, after this long."""
SHORTEST_PAUSE = 0.5
LONGEST_PAUSE = 60.0


class UploadRetention:
    def __init__(self, registry: UploadRegistry, leases: Leases, artifacts: Artifacts, seconds: float) -> None:
        self._registry = registry
        self._leases = leases
        self._artifacts = artifacts
        self._period = timedelta(seconds=seconds)
        self.pause = min(max(seconds / 10, SHORTEST_PAUSE), LONGEST_PAUSE)
        """Seconds between passes."""

    async def remove_expired(self) -> None:
        cutoff = datetime.now(UTC) - self._period
        if in_use := await self._registry.live_submissions():
            await self._registry.renew(*in_use)
        for upload_id in await self._registry.unused_since(cutoff):
            manifest = await self._registry.find(upload_id)
            if manifest and await self.remove_upload(manifest, unused_since=cutoff):
                log.info("Removed an unused upload", upload=upload_id, owner=manifest.owner)
        await self.remove_unlisted_files()

    async def remove_upload(self, manifest: UploadManifest, *, unused_since: datetime) -> bool:
        """Remove an upload unless it was used after that time, and return whether it is gone."""
        if not await self._registry.forget(manifest, unused_since=unused_since):
            return False
        await remove_manifest(self._artifacts, manifest.upload_id)
        return True

    async def remove_unlisted_files(self) -> None:
        for file_id, owner in (await self._registry.unlisted_files()).items():
            with suppress(LeaseTaken):  # A later pass gets it.
                await self._leases.run_holding(file_id, LEASE_SECONDS, partial(self._remove_file, file_id, owner))

    async def _remove_file(self, file_id: str, owner: str) -> None:
        """An upload that lists the file after this check sees the lease, waits, and then sends the file again."""
        if await self._registry.is_unlisted(file_id):
            await remove_file(self._artifacts, file_id)
            await self._registry.free(file_id, owner)
