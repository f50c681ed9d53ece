"""Takes one retraining from an arena's pairs to a challenger. No chat text is kept, so each attempt reads them."""

import asyncio
import hashlib
import heapq
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from tiltyard.battles import PreferencePage
from tiltyard.errors import TransientError
from tiltyard.events import RunEvent
from tiltyard.records import Record
from tiltyard.states import Status
from tiltyard.submissions import TrainedReward
from tiltyard.training import Retraining
from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.hub import open_classifier
from tiltyard_artifacts.staging import remove_folder
from tiltyard_artifacts.store import REWARD_PREFIX
from tiltyard_artifacts.trained_rewards import store_trained_reward
from tiltyard_artifacts.usage import UsageRegistry
from tiltyard_clients.gateway import GatewayClient
from tiltyard_conversations.pairs import Pair, pair_of
from tiltyard_process.failures import blamed_on
from tiltyard_service import Context
from tiltyard_service.turns import NO_TURN
from tiltyard_trainer.claim import Claim
from tiltyard_trainer.held_out import Declined, choose_held_out, split
from tiltyard_trainer.training import PresentReward, Training


class VotedPair(NamedTuple):
    time: datetime
    battle_id: str
    pair: Pair


@dataclass(frozen=True)
class Retrainer:
    context: Context
    gateway: GatewayClient
    artifacts: Artifacts
    usage_registry: UsageRegistry

    async def retrain(self, claim: Claim) -> None:
        retraining = claim.retraining
        champion = await self.gateway.in_turn(partial(self.gateway.record, retraining.champion), NO_TURN)
        key = _artifact_key(retraining)
        # Until the challenger has a run, the champion's keeps the new artifact from removal.
        await self.usage_registry.claim(key, RunEvent(**champion.this_run()))
        if retraining.trained_reward is None:
            scratch = self.context.settings.home / "training" / retraining.arena
            await remove_folder(scratch)  # A killed trainer may have left it.
            try:
                await self._train(claim, champion, scratch)
            finally:
                await remove_folder(scratch)
        challenger = await self._enter(retraining)
        await self.usage_registry.claim(key, RunEvent(submission_id=challenger, run=1))
        line = f"Entered {challenger}: {champion.submission_id} with the new reward model. Votes decide between them."
        await claim.log(line, state="entered", submission_id=challenger)

    async def release_artifact(self, retraining: Retraining) -> None:
        """However it has ended, only a challenger keeps its reward model from now on."""
        await self.usage_registry.release(_artifact_key(retraining), retraining.champion)

    async def _train(self, claim: Claim, champion: Record, scratch: Path) -> None:
        if not champion.champion and champion.status is not Status.PENDING:  # One that is redeployed may get it back.
            raise Declined(f"{champion.submission_id} has lost the title meanwhile. Retrain again.")
        retraining = claim.retraining
        votes = await self._newest_pairs(retraining)
        pairs = [vote.pair for vote in votes]
        is_held_out = choose_held_out(pairs)
        async with AsyncExitStack() as stack:
            with blamed_on("The present reward model"):
                present = await self._open_present(champion, claim, scratch / "present", stack)
            trainer = Training(self.context.settings, claim.tell_progress, self.context.turn)
            report = await trainer.run(*split(pairs, is_held_out), present, scratch / "new")
        if not report.is_better:
            await claim.log(report.describe(), report=report)
            raise Declined(report.verdict)
        learned, _ = split(votes, is_held_out)
        await self._require_none_voided(retraining, learned)
        trained = TrainedReward(
            artifact=_artifact_key(retraining),
            arena=retraining.arena,
            base=report.base,
            pairs=len(learned),
            since=min(learned).time,
            until=max(learned).time,
        )
        await store_trained_reward(trained, scratch / "new", self.artifacts)
        await claim.log(f"{report.describe()} {report.verdict}", report=report, trained_reward=trained)

    async def _pages(self, retraining: Retraining) -> AsyncIterator[PreferencePage]:
        after: str | None = ""
        while after is not None:
            response = await self._send("GET", retraining, "pairs", params={"after": after})
            page = await asyncio.to_thread(PreferencePage.model_validate_json, response.content)
            yield page
            after = page.next

    async def _newest_pairs(self, retraining: Retraining) -> list[VotedPair]:
        newest: list[VotedPair] = []
        async for page in self._pages(retraining):
            newest += await asyncio.to_thread(_voted_pairs, page)
            newest = heapq.nlargest(self.context.settings.reward_max_pairs, newest)
        return newest

    async def _require_none_voided(self, retraining: Retraining, learned: list[VotedPair]) -> None:
        """Text that has passed its retention meanwhile is gone too, but was read in its time."""
        gone = {vote.battle_id: vote.time for vote in learned}
        kept_since = None
        async for page in self._pages(retraining):
            for preference in page.preferences:
                gone.pop(str(preference.battle_id), None)
            kept_since = page.kept_since
        if any(kept_since is None or time >= kept_since for time in gone.values()):
            raise TransientError("Votes that it had learned from were voided meanwhile")

    async def _open_present(
        self, champion: Record, claim: Claim, downloads: Path, stack: AsyncExitStack
    ) -> PresentReward | None:
        model = champion.model_facts
        if model and model.reward_artifact:
            folder = await self.artifacts.fetch(model.reward_artifact, downloads)
        elif model and model.reward_repo:
            download = open_classifier(
                model.reward_repo,
                model.reward_commit,
                self.context.settings,
                claim.tell_progress,
                anonymous=model.reward_is_public,
            )
            folder = await stack.enter_async_context(download)
        else:
            return None
        return PresentReward(folder, champion.reward_formatter)

    async def _enter(self, retraining: Retraining) -> str:
        response = await self._send("POST", retraining, "enter", expected=(409, 422))
        if not response.is_success:
            raise Declined(response.json()["detail"])
        return str(response.json()["submission_id"])

    async def _send(self, method: str, retraining: Retraining, route: str, **request: Any) -> httpx.Response:
        path = f"/arenas/{retraining.arena}/retrainings/{retraining.id}/{route}"
        return await self.gateway.in_turn(partial(self.gateway.send, method, path, **request), NO_TURN)


def _artifact_key(retraining: Retraining) -> str:
    """An Idempotency-Key gives its id again once the bucket has forgotten it, and must not overwrite a served model."""
    digest = hashlib.sha256(f"{retraining.id} {retraining.requested.timestamp()}".encode()).hexdigest()
    return f"{REWARD_PREFIX}{digest[:24]}"


def _voted_pairs(page: PreferencePage) -> list[VotedPair]:
    votes = []
    for preference in page.preferences:
        assert preference.time and preference.battle_id
        pair = pair_of(preference.model_dump(), f"The battle {preference.battle_id}")
        votes.append(VotedPair(preference.time, preference.battle_id, pair))
    return votes
