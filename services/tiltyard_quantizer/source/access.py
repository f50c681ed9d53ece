"""Opens a repository or a folder with the rights of the key that submitted it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tiltyard.keys import Access
from tiltyard_artifacts.hub import Snapshot, open_snapshot
from tiltyard_artifacts.repository_access import may_use_token, require_readable
from tiltyard_process.settings import Settings


@asynccontextmanager
async def open_readable(
    repo: str, revision: str | None, settings: Settings, access: Access | None
) -> AsyncIterator[Snapshot]:
    require_readable(repo, access, settings)
    async with open_snapshot(repo, revision, settings, anonymous=not may_use_token(repo, access)) as snapshot:
        if snapshot.anonymous:  # The caches and the store also hold what the operator's token has opened.
            await snapshot.require_download_allowed()
        yield snapshot
