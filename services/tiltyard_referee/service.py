"""Takes `evaluation.requested`. Emits `evaluation.finished`; its votes go through the gateway."""

from functools import partial

from tiltyard.chat import Conversation
from tiltyard.events import EvaluationFinished, EvaluationRequested
from tiltyard.records import Stage
from tiltyard_bus import Job, Reaction
from tiltyard_clients.gateway import GatewayClient, open_gateway
from tiltyard_conversations import built_in
from tiltyard_referee.judges import open_battle_judge
from tiltyard_referee.matches import Match
from tiltyard_service import Context
from tiltyard_settings.model import RELEVANCE_JUDGE

RELEVANCE_CAVEAT = (
    "It measures only how relevant a reply is, and likes an echo: TILTYARD_BATTLE_JUDGE names a better one."
)


async def run(context: Context) -> None:
    async with open_gateway(context) as gateway:
        await context.react(Reaction(EvaluationRequested, Stage.EVALUATE, partial(evaluate, context, gateway)))


async def evaluate(context: Context, gateway: GatewayClient, request: EvaluationRequested, job: Job) -> None:
    conversations = await _load_conversations(gateway, request)
    judge_name = context.settings.battle_judge
    introduction = f"The judge is {judge_name}, on {len(conversations)} conversations."
    if judge_name == RELEVANCE_JUDGE:
        introduction += f" {RELEVANCE_CAVEAT}"
    await job.log(introduction)
    votes = 0
    async with open_battle_judge(context, job.log) as judge:
        for rival in request.rivals:
            match = Match(gateway, judge, judge_name, request.submission_id, rival)
            await match.play(conversations)
            await job.log(match.summary())
            votes += match.votes
    await job.emit(EvaluationFinished(**request.same_run(), votes=votes))


async def _load_conversations(gateway: GatewayClient, request: EvaluationRequested) -> list[Conversation]:
    if request.conversations is None:
        return built_in("battle")
    response = await gateway.send("GET", f"/battles/conversations/{request.conversations}")
    return [Conversation.model_validate(conversation) for conversation in response.json()]
