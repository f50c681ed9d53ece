"""Pins a submission's reward model: one on the hub to a commit, and one in a folder to a copy in the artifact store."""

import hashlib
import json
from dataclasses import dataclass

from pydantic import BaseModel

from tiltyard.errors import PermanentError, TransientError
from tiltyard.events import SubmissionAccepted
from tiltyard.states import ModelFacts
from tiltyard.submissions import ModelSubmission, is_folder
from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.hub import Snapshot
from tiltyard_artifacts.hub.model_files import check_classifier, small_files
from tiltyard_artifacts.trained_rewards import require_trained_reward
from tiltyard_artifacts.usage import UsageRegistry
from tiltyard_bus import Job
from tiltyard_process.failures import blamed_on
from tiltyard_process.settings import Settings
from tiltyard_quantizer.rated_weights import NotAsRated
from tiltyard_quantizer.source.access import open_readable


class PinnedReward(BaseModel, frozen=True):
    """The fields of `ModelFacts` that say which reward model is served."""

    reward_repo: str | None = None
    reward_commit: str | None = None
    reward_artifact: str | None = None
    reward_is_public: bool = False


@dataclass(frozen=True)
class RewardPinner:
    accepted: SubmissionAccepted
    submission: ModelSubmission
    job: Job
    settings: Settings
    artifacts: Artifacts
    usage_registry: UsageRegistry

    async def pin(self, earlier_commit: str | None) -> PinnedReward:
        if trained := self.submission.trained_reward:
            await self.usage_registry.claim(trained.artifact, self.accepted)
            await require_trained_reward(trained.artifact, self.artifacts)
            return PinnedReward(reward_artifact=trained.artifact)
        if self.accepted.stored:
            return await self._as_rated(self.accepted.stored)
        if self.submission.reward_repo:
            return await self._read(self.submission.reward_repo, earlier_commit)
        default = self.settings.default_reward_repo
        return await self._read(default) if default else PinnedReward()

    async def _as_rated(self, rated: ModelFacts) -> PinnedReward:
        """It keeps the reward model of its first run, even if the operator's default has changed since."""
        pinned = PinnedReward(**dict(rated))
        repo = pinned.reward_repo
        if repo is None or not is_folder(repo):
            return pinned
        copy = pinned.reward_artifact
        if copy:
            await self.usage_registry.claim(copy, self.accepted)
        try:
            return await self._read(repo, rated_copy=copy)
        except PermanentError as error:
            if copy is None or await self.artifacts.manifest(copy) is None:
                raise
            await self.job.log(f"{error} The reward model's stored copy is served.", "WARNING")
            return pinned

    async def _read(self, repo: str, revision: str | None = None, rated_copy: str | None = None) -> PinnedReward:
        is_own = self.submission.reward_repo is not None
        access = self.accepted.access if is_own else None  # The default is the operator's choice.
        with blamed_on(f"The reward model {repo} ({'reward_repo' if is_own else 'TILTYARD_DEFAULT_REWARD_REPO'})"):
            async with open_readable(repo, revision, self.settings, access) as snapshot:
                weights = await check_classifier(snapshot)
                if snapshot.commit:
                    is_public = snapshot.anonymous
                    return PinnedReward(reward_repo=repo, reward_commit=snapshot.commit, reward_is_public=is_public)
                key = await self._store_copy(snapshot, [*small_files(snapshot), *weights], rated_copy)
                return PinnedReward(reward_repo=repo, reward_artifact=key)

    async def _store_copy(self, snapshot: Snapshot, names: list[str], rated_copy: str | None) -> str:
        digests = {name: await snapshot.sha256(name) for name in sorted(names)}
        key = f"{hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:32]}-reward"
        if rated_copy not in (None, key):
            raise NotAsRated("Its folder", self.accepted)
        await self.usage_registry.claim(key, self.accepted)
        if await self.artifacts.manifest(key) is None:
            manifest = await self.artifacts.store(key, snapshot.folder, names)
            if {name: file.sha256 for name, file in manifest.files.items()} != digests:
                await self.artifacts.remove(key)
                raise TransientError(f"The reward model {snapshot.repo} changed while it was read")
        return key
