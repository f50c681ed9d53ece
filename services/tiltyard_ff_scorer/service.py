"""Takes `submission.deployed` and `sample.chat`. Emits `score.family_friendly` and `score.family_friendly_live`."""

import asyncio
from contextlib import nullcontext
from functools import partial

from tiltyard.errors import PermanentError
from tiltyard.events import StageStarted, SubmissionDeployed
from tiltyard.states import Stage
from tiltyard_artifacts import Artifacts, open_artifacts
from tiltyard_artifacts.worst_replies import save_worst_replies
from tiltyard_bus import Job, Reaction
from tiltyard_bus.pruning import PRUNE_EVERY_SECONDS
from tiltyard_clients.gateway import GatewayClient, open_gateway
from tiltyard_ff_scorer.judges.loader import open_judge
from tiltyard_ff_scorer.live_scoring import prune_live_scores, score_live_chats
from tiltyard_ff_scorer.prompt_sets import PromptSet, load_prompts
from tiltyard_ff_scorer.scoring import Scorer
from tiltyard_process.tasks import keep_doing, until_first_ends
from tiltyard_service import Context
from tiltyard_service.turns import NO_TURN, SharedTurn

SLOTS = 16
"""Scores that are in hand at once. A function that never answers keeps one until its score fails."""


async def run(context: Context) -> None:
    prompts = load_prompts(context.settings)
    is_enabled = context.settings.ff_samples > 0
    async with open_gateway(context) as gateway, open_artifacts(context.settings) as artifacts:
        handler = partial(score, context, gateway, artifacts, prompts, asyncio.Lock())
        reaction = Reaction(
            SubmissionDeployed,
            Stage.FAMILY_FRIENDLY,
            handler,
            slots=SLOTS,
            when=lambda deployed: is_enabled and not deployed.returns,
            starts_stage=False,
        )
        await until_first_ends(
            context.react(reaction),
            keep_doing("score live chats", partial(score_live_chats, context), pause=2),
            keep_doing("prune the live scores", partial(prune_live_scores, context.bus), pause=PRUNE_EVERY_SECONDS),
        )


async def score(
    context: Context,
    gateway: GatewayClient,
    artifacts: Artifacts,
    prompts: PromptSet,
    local_scoring: asyncio.Lock,
    deployed: SubmissionDeployed,
    job: Job,
) -> None:
    settings = context.settings.with_floor(deployed.ff_floor)
    is_local = await gateway.turn_for(deployed.submission_id) is not NO_TURN
    # Our own predictors are scored in order. Side by side they would share the machine, and all finish late.
    async with local_scoring if is_local else nullcontext():
        await job.emit(StageStarted(**deployed.same_run(), stage=job.stage))
        async with open_judge(context.settings, job.log) as judge:
            await job.log(f"The judge is {judge.name}, on {len(prompts.prompts)} prompts ({prompts.name}).")
            # Where a floor decides who meets users, the judge reads all that they would.
            short_params = await gateway.short_params(deployed.submission_id) if settings.ff_floor is None else {}
            shared = SharedTurn(context.turn)  # If the model and the judge are both on this machine, they share a turn.
            model_turn = shared if is_local else NO_TURN
            judge_turn = shared if judge.is_local else NO_TURN
            scorer = Scorer(settings, model_turn, judge_turn, short_params, gateway, judge, prompts, job)
            progress = await scorer.run()
    try:
        await save_worst_replies(artifacts, deployed.submission_id, progress.worst)
    except PermanentError as error:
        await job.log(f"The worst replies are not kept. {error}", "WARNING")
    await job.emit(scorer.to_event(progress))
