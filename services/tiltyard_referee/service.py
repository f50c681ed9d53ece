"""Takes `evaluation.requested`. Emits `evaluation.finished`; its votes go through the gateway."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from tiltyard.chat import Conversation
from tiltyard.events import EvaluationFinished, EvaluationRequested, StageStarted
from tiltyard.states import Stage
from tiltyard_bus import Job, Reaction
from tiltyard_clients.gateway import GatewayClient, open_gateway
from tiltyard_conversations import built_in
from tiltyard_referee.judges import open_battle_judge
from tiltyard_referee.matches import Match, without_repeats
from tiltyard_referee.qualification import Examiner
from tiltyard_service import Context
from tiltyard_service.turns import NO_TURN

SLOTS = 16
"""Evaluations that are in hand at once. One that waits for a function holds up no other submission's."""


@dataclass
class _Shared:
    """What the evaluations that are in hand have in common."""

    examiner: Examiner = field(default_factory=Examiner)
    local_match: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held for a match between our own predictors. Side by side, such matches would only share the machine."""
    by_submission: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)
    """A record has one stage for all its evaluations, so they are played in order."""


async def run(context: Context) -> None:
    async with open_gateway(context) as gateway:
        handler = partial(evaluate, context, gateway, _Shared())
        await context.react(Reaction(EvaluationRequested, Stage.EVALUATE, handler, slots=SLOTS, starts_stage=False))


async def evaluate(
    context: Context, gateway: GatewayClient, shared: _Shared, request: EvaluationRequested, job: Job
) -> None:
    async with shared.by_submission.setdefault(request.submission_id, asyncio.Lock()):
        await job.emit(StageStarted(**request.same_run(), stage=job.stage))
        matches = await _play_matches(context, gateway, shared, request, job)
        finished = EvaluationFinished(
            **request.same_run(),
            votes=sum(match.votes for match in matches),
            request=job.event.redoof or job.event.id,
            judge=context.settings.battle_judge,
            qualified=True,
            matches=[match.result() for match in matches],
        )
        await job.emit(finished)


async def _play_matches(
    context: Context, gateway: GatewayClient, shared: _Shared, request: EvaluationRequested, job: Job
) -> list[Match]:
    given = await _load_conversations(gateway, request)
    conversations = await asyncio.to_thread(without_repeats, given)
    judge_name = context.settings.battle_judge
    introduction = f"The judge is {judge_name}, on {len(conversations)} conversations."
    if request.gate_only:
        introduction += " They are a developer's own, so their votes count in no rating."
    if repeats := len(given) - len(conversations):
        introduction += f" {repeats} more only repeat one of them, and would be no fresh evidence."
    await job.log(introduction)
    is_gate = len(request.rivals) == 1
    matches = []
    async with open_battle_judge(context, job.log) as judge:
        await shared.examiner.require_qualified(judge, judge_name)
        for rival in request.rivals:
            match = Match(gateway, judge, judge_name, request.submission_id, rival, request.gate_only, is_gate)
            is_local = await gateway.turn_for(request.submission_id, rival) is not NO_TURN
            async with shared.local_match if is_local else nullcontext():
                await match.play(conversations)
            await job.log(match.summary())
            matches.append(match)
    return matches


async def _load_conversations(gateway: GatewayClient, request: EvaluationRequested) -> list[Conversation]:
    if request.conversations is None:
        return built_in("battle")
    response = await gateway.send("GET", f"/battles/conversations/{request.conversations}")
    return [Conversation.model_validate(conversation) for conversation in response.json()]
