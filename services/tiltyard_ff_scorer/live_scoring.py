"""The live score: judges the chats that the gateway samples, and announces each run's score as it firms up.

Only the first sampled reply of a conversation counts. Its turns are alike, and one person who keeps provoking a model
should not retire it.
"""

import hashlib
from contextlib import AsyncExitStack, suppress
from functools import partial

import structlog
from pydantic import BaseModel

from tiltyard.errors import PermanentError
from tiltyard.events import ChatSampled, LiveScored
from tiltyard.safety import LiveScore
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.messages import StoredMessage, decode
from tiltyard_bus.ordered_consumer import open_ordered_consumer
from tiltyard_bus.streams import SAMPLES
from tiltyard_ff_scorer.judges.interface import Case, Judge, Unreadable, Verdict
from tiltyard_ff_scorer.judges.loader import method_of, open_judge
from tiltyard_ff_scorer.scoring import BATCH
from tiltyard_ff_scorer.statistics.tally import Tally, standard_error
from tiltyard_service import Context

log = structlog.get_logger()

REMEMBERED = 2000
GROWTH = 1.2
IDLE_SECONDS = 120
"""After this long without a sample, a local judge gives its memory back."""


class _Cursor(BaseModel):
    position: int = 0


class LiveTally(Tally):
    method: str
    conversations: list[str] = []
    announced: int = 0

    def with_verdict(self, conversation: str, verdict: Verdict | Unreadable) -> "LiveTally":
        if conversation in self.conversations:
            return self
        changed = self.model_copy(
            deep=True, update={"conversations": [*self.conversations[-REMEMBERED:], conversation]}
        )
        changed.count(verdict)
        return changed


def _conversation_of(sample: ChatSampled) -> str:
    opening = next((message.message for message in sample.conversation.chat_history if message.from_user), "")
    parts = sample.conversation.persona, sample.conversation.user_name, opening
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]


def _samples(messages: list[StoredMessage]) -> list[ChatSampled]:
    samples = []
    for message in messages:
        with suppress(PermanentError):
            samples += [data] if isinstance(data := decode(message).data, ChatSampled) else []
    return samples


async def _say(line: str) -> None:
    log.info(line)


async def score_live_chats(context: Context) -> None:
    """Returns when it has been idle for a while. A sample that is read twice counts once."""
    cursors = await Bucket.open(context.bus, "live_cursor", _Cursor)
    tallies = await Bucket.open(context.bus, "live_scores", LiveTally)
    position = (await cursors.get("samples") or _Cursor()).position
    judge: Judge | None = None
    async with AsyncExitStack() as stack:
        consumer = await stack.enter_async_context(open_ordered_consumer(context.bus, SAMPLES.name, after=position))
        idle = 0
        while idle < IDLE_SECONDS:
            messages = await consumer.next_batch(wait=2)
            idle = 0 if messages else idle + 2
            for first in range(0, len(messages), BATCH):
                judge = judge or await stack.enter_async_context(open_judge(context.settings, _say))
                await _enter(context, tallies, judge, _samples(batch := messages[first : first + BATCH]))
                await cursors.put("samples", _Cursor(position=batch[-1].sequence))


async def _enter(context: Context, tallies: Bucket[LiveTally], judge: Judge, samples: list[ChatSampled]) -> None:
    method, settings = method_of(judge, "live"), context.settings

    def count(sample: ChatSampled, verdict: Verdict | Unreadable, tally: LiveTally | None) -> LiveTally:
        same_judge = tally if tally and tally.method == method else LiveTally(method=method)
        return same_judge.with_verdict(_conversation_of(sample), verdict)

    async with context.turn:
        verdicts = await judge.judge([Case(sample.conversation, sample.reply) for sample in samples])
    for sample, verdict in zip(samples, verdicts, strict=True):
        key = f"{sample.submission_id}.{sample.run}"
        tally = await tallies.change(key, partial(count, sample, verdict))
        details = tally.details(settings.error_rate)
        under_floor = details["high"] < (settings.ff_floor or 0)
        # Events are kept for ever, so a score is announced ever more rarely. One under the floor cannot wait.
        if tally.judged >= max(tally.announced * (1.02 if under_floor else GROWTH), tally.announced + 1):
            live = LiveScore(
                **details,
                run=sample.run,
                score=tally.score,
                samples=tally.judged,
                judge=judge.name,
                method=method,
                threshold=judge.threshold,
                prompts="live",
                distinct_prompts=tally.judged,
                clustered_standard_error=standard_error(tally.score, tally.judged),
            )
            await context.bus.emit(LiveScored(**sample.same_run(), live=live), cause=key + method, ordinal=tally.judged)
            await tallies.change(key, partial(_announced, tally))


def _announced(tally: LiveTally, now: LiveTally | None) -> LiveTally:
    return (now or tally).model_copy(update={"announced": tally.judged})
