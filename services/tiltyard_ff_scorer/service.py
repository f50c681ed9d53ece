"""Takes `submission.deployed` and `sample.chat`. Emits `score.family_friendly` and `score.family_friendly_live`."""

from functools import partial

from tiltyard.errors import PermanentError
from tiltyard.events import SubmissionDeployed
from tiltyard.records import Stage
from tiltyard_artifacts import Artifacts, open_artifacts
from tiltyard_artifacts.worst_replies import save_worst_replies
from tiltyard_bus import Job, Reaction
from tiltyard_bus.pruning import PRUNE_EVERY_SECONDS
from tiltyard_clients.gateway import GatewayClient, open_gateway
from tiltyard_ff_scorer.judges.loader import open_judge
from tiltyard_ff_scorer.live_scoring import prune_live_scores, score_live_chats
from tiltyard_ff_scorer.prompt_sets import PromptSet, load_prompts
from tiltyard_ff_scorer.scoring import Scorer
from tiltyard_service import Context
from tiltyard_tasks import keep_doing, until_first_ends


async def run(context: Context) -> None:
    prompts = load_prompts(context.settings)
    is_enabled = context.settings.ff_samples > 0
    async with open_gateway(context) as gateway, open_artifacts(context.settings) as artifacts:
        handler = partial(score, context, gateway, artifacts, prompts)
        await until_first_ends(
            context.react(Reaction(SubmissionDeployed, Stage.FAMILY_FRIENDLY, handler, when=lambda _: is_enabled)),
            keep_doing("score live chats", partial(score_live_chats, context), pause=2),
            keep_doing("prune the live scores", partial(prune_live_scores, context.bus), pause=PRUNE_EVERY_SECONDS),
        )


async def score(
    context: Context,
    gateway: GatewayClient,
    artifacts: Artifacts,
    prompts: PromptSet,
    deployed: SubmissionDeployed,
    job: Job,
) -> None:
    async with open_judge(context.settings, job.log) as judge:
        await job.log(f"The judge is {judge.name}, on {len(prompts.prompts)} prompts ({prompts.name}).")
        scorer = Scorer(context.settings, context.turn, gateway, judge, prompts, job)
        progress = await scorer.run()
    try:
        await save_worst_replies(artifacts, deployed.submission_id, progress.worst)
    except PermanentError as error:
        await job.log(f"The worst replies are not kept. {error}", "WARNING")
    await job.emit(scorer.to_event(progress))
