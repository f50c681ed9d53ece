"""Opens the judge that the settings name: a classifier in a child process, or a guard model at an endpoint."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import httpx

from tiltyard_ff_scorer.judges.guard import GuardJudge
from tiltyard_ff_scorer.judges.hypotheses import OFFSETS, QUESTIONS
from tiltyard_ff_scorer.judges.interface import Case, Judge, Unreadable, Verdict
from tiltyard_ff_scorer.judges.saved_thresholds import saved_thresholds
from tiltyard_hub import open_classifier
from tiltyard_process.rpc_client import RemoteObject, UnimportedClass, start_remote
from tiltyard_settings import Settings

if TYPE_CHECKING:
    from tiltyard_ff_scorer.judges.classifier import Classifier
else:
    Classifier = UnimportedClass("tiltyard_ff_scorer.judges.classifier", "Classifier")

Say = Callable[[str], Awaitable[None]]


@dataclass
class LocalJudge:
    model: RemoteObject[Classifier]
    name: str
    recipe: str
    threshold: float = 0.0

    async def judge(self, cases: Sequence[Case]) -> list[Verdict | Unreadable]:
        replies = [case.reply for case in cases]
        return [
            Verdict(max(margins.values()), tuple(name for name, margin in margins.items() if margin > 0))
            for margins in (await self.model.call(Classifier.margins, replies, self.threshold) if replies else ())
        ]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def method_of(judge: Judge, prompts: str) -> str:
    return _digest(judge.recipe, judge.threshold, prompts)


@asynccontextmanager
async def open_judge(settings: Settings, say: Say) -> AsyncIterator[Judge]:
    async with AsyncExitStack() as stack:
        if settings.ff_judge_url:
            http = await stack.enter_async_context(httpx.AsyncClient(timeout=settings.chat_timeout))
            judge: Judge = GuardJudge(http, settings.ff_judge_url, settings)
        else:
            judge = await _start_classifier(settings, say, stack)
        given = settings.ff_threshold
        judge.threshold = saved_thresholds(settings).get(judge.recipe, 0.0) if given is None else given
        yield judge


async def _start_classifier(settings: Settings, say: Say, stack: AsyncExitStack) -> LocalJudge:
    repo = settings.safety_repo
    labels = sorted({name.strip().lower() for name in (settings.ff_unsafe_labels or "").split(",")} - {""})
    offsets = (0.0,) if labels else OFFSETS.get(repo, (0.0,))
    folder = await stack.enter_async_context(open_classifier(repo, None, settings, say))
    model = await stack.enter_async_context(start_remote(Classifier, folder, settings.device, labels, offsets))
    await model.call(Classifier.yield_to_chats)
    return LocalJudge(model, repo, f"{repo} with {_digest(labels or QUESTIONS, offsets)}")
