"""What one submission adds to the engine that it shares: an adapter, and a reward model.

Every request says where they are. A predictor fetches what it lacks, so a new or restarted replica needs no push.
"""

from collections.abc import Awaitable, Callable, Iterable

from pydantic import BaseModel

CORRUPT = 410
"""The status of an answer that says that the stored `artifact` does not match its checksums."""
CORRUPT_MODEL = 4
"""The exit status of a predictor that finds the same of its model's own files."""

Presign = Callable[[str, Iterable[str]], Awaitable[dict[str, str]]]


class ArtifactSource(BaseModel, frozen=True):
    artifact: str
    checksums: dict[str, str]
    """The SHA-256 of each file."""
    size_bytes: int = 0
    folder: str | None = None
    """Where the files are, if the store is a folder."""
    urls: dict[str, str] = {}
    """Otherwise, each file's presigned URL. These expire, so they are added to each request and never stored."""

    async def with_urls(self, presign: Presign) -> "ArtifactSource":
        return self.model_copy(update={"urls": await presign(self.artifact, self.checksums)})


class RewardSource(BaseModel, frozen=True):
    repo: str
    version: str | None = None
    """The commit, or what identifies a folder's files."""
    anonymous: bool = False
    """Whether it is fetched without the operator's hub token."""
    folder: str | None = None
    """Where the deployer has put it. A pod fetches it from the hub instead."""
    stored: ArtifactSource | None = None
    """Set for the copy of a folder, and for a trained one, whose `repo` is only its artifact's key."""

    @property
    def key(self) -> str:
        return f"{self.repo}@{self.version}"


class Attachments(BaseModel, frozen=True):
    adapter: ArtifactSource | None = None
    reward: RewardSource | None = None

    async def with_urls(self, presign: Presign) -> "Attachments":
        adapter = await self.adapter.with_urls(presign) if self.adapter else None
        reward = self.reward
        if reward and reward.stored:
            reward = reward.model_copy(update={"stored": await reward.stored.with_urls(presign)})
        return Attachments(adapter=adapter, reward=reward)
