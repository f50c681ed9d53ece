"""Takes `submission.accepted`. Emits `model.quantized`."""

from functools import partial
from typing import Any

from tiltyard.errors import TiltyardError
from tiltyard.events import ModelQuantized, SubmissionAccepted
from tiltyard.states import Stage
from tiltyard.submissions import ModelSubmission
from tiltyard_artifacts import open_artifacts
from tiltyard_artifacts.staging import clear_staging
from tiltyard_artifacts.stored_models import claim_stored_model
from tiltyard_artifacts.usage import UsageRegistry
from tiltyard_bus import Job, Reaction
from tiltyard_bus.protocols.questions import PREVIEW
from tiltyard_quantizer.builder import Builder
from tiltyard_quantizer.preview.handler import preview
from tiltyard_quantizer.rated_weights import require_rated_weights
from tiltyard_quantizer.reward_models import PinnedReward, RewardPinner
from tiltyard_quantizer.source.adapter_options import ChangedBase
from tiltyard_quantizer.source.repository import Source, open_submission
from tiltyard_service import Context


async def run(context: Context) -> None:
    def needs_quantizing(accepted: SubmissionAccepted) -> bool:
        return isinstance(accepted.submission, ModelSubmission) and not accepted.from_store

    async with open_artifacts(context.settings) as artifacts:
        usage_registry = await UsageRegistry.open(context.bus)
        handler = partial(quantize, Builder(context, artifacts, usage_registry))
        clear = partial(clear_staging, context.settings)
        await PREVIEW.serve(context.bus, partial(preview, context.settings, artifacts))
        await context.react(
            Reaction(SubmissionAccepted, Stage.QUANTIZE, handler, slots=2, when=needs_quantizing, abandon=clear)
        )


async def quantize(builder: Builder, accepted: SubmissionAccepted, job: Job) -> None:
    """Pin the submission's commits, and quantize it into staging unless its artifact is stored already.

    A redeploy serves its stored artifact if its source no longer gives that, whether it has changed or is out of reach.
    """
    settings = builder.context.settings
    submission = accepted.submission
    assert isinstance(submission, ModelSubmission)
    # The commits that an earlier attempt or run pinned.
    earlier = job.saved or (accepted.stored or accepted).model_dump(include={"commit", "base_commit", "reward_commit"})
    pinner = RewardPinner(accepted, submission, job, settings, builder.artifacts, builder.usage_registry)
    reward = await pinner.pin(earlier["reward_commit"])
    stored = await claim_stored_model(accepted, builder.artifacts, builder.usage_registry)
    revision = earlier["commit"] or submission.revision
    try:
        async with open_submission(
            submission, revision, earlier["base_commit"], settings, accepted.access, builder.artifacts
        ) as source:
            await require_rated_weights(source, accepted, is_stored=stored is not None)
            pins = await _announce(source, submission, reward, job)
            built = await builder.build(source, accepted, job)
    except ChangedBase:
        if accepted.stored:  # It is wrong, so no rollback may serve it either.
            await builder.artifacts.mark_corrupt(accepted.stored.artifacts[-1])
        raise
    except TiltyardError as error:
        if stored is None:
            raise
        await job.log(f"{str(error).rstrip('.')}. The stored artifact {stored.artifacts[-1]} is served.", "WARNING")
        model = stored.model_copy(update=dict(reward))
    else:
        model = built.model_copy(update=pins | dict(reward) | {"chat_template": source.chat_template.origin})
    await job.emit(ModelQuantized(**accepted.same_run(), model=model))


async def _announce(source: Source, submission: ModelSubmission, reward: PinnedReward, job: Job) -> dict[str, Any]:
    """Save and log what is read, and return its commits."""
    pins: dict[str, Any] = {
        "commit": source.submitted.commit,
        "base_commit": source.base.commit if source.adapter else None,
        "reward_commit": reward.reward_commit,
    }
    await job.save(**pins)
    await job.log(f"Reading {source.describe()}.", "INFO", **pins)
    for notice in source.notices():
        await job.log(notice)
    if source.chat_template.origin == "none" and not submission.formatter:
        await job.log(source.chat_template.describe(), "WARNING")
    return pins
