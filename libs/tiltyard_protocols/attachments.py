"""What one submission adds to the engine that it shares: an adapter, and a reward model.

Every request says where they are. A predictor fetches what it lacks, so a new or restarted replica needs no push.
"""

from pydantic import BaseModel

CORRUPT = 410
"""The status of an answer that says that a stored adapter does not match its checksums."""


class AdapterSource(BaseModel, frozen=True):
    artifact: str
    checksums: dict[str, str]
    """The SHA-256 of each file."""
    size_bytes: int = 0
    folder: str | None = None
    """Where the files are, if the store is a folder."""
    urls: dict[str, str] = {}
    """Otherwise, each file's presigned URL. These expire, so they are added to each request and never stored."""


class RewardSource(BaseModel, frozen=True):
    repo: str
    version: str | None = None
    """The commit, or a digest of when a folder's files were changed."""
    folder: str | None = None
    """Where the deployer has put it. A pod fetches it from the hub instead."""

    @property
    def key(self) -> str:
        return f"{self.repo}@{self.version}"


class Attachments(BaseModel, frozen=True):
    adapter: AdapterSource | None = None
    reward: RewardSource | None = None

    def with_urls(self, urls: dict[str, str]) -> "Attachments":
        adapter = self.adapter and self.adapter.model_copy(update={"urls": urls})
        return Attachments(adapter=adapter, reward=self.reward)
