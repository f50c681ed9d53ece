"""Takes `submission.accepted`. Emits `model.quantized`."""

from functools import partial
from pathlib import Path
from typing import Any

from tiltyard.errors import blamed_on
from tiltyard.events import ModelFacts, ModelQuantized, SubmissionAccepted
from tiltyard.records import Stage
from tiltyard.submissions import ModelSubmission, is_folder
from tiltyard_artifacts import Artifacts, open_artifacts
from tiltyard_artifacts.staging import clear_staging
from tiltyard_artifacts.stored_models import claim_stored_model
from tiltyard_artifacts.trained_rewards import require_trained_reward
from tiltyard_artifacts.usage import UsageRegistry
from tiltyard_auth.repository_access import require_readable
from tiltyard_bus import Job, Reaction
from tiltyard_bus.request_reply import serve_requests
from tiltyard_hub import open_snapshot
from tiltyard_hub.model_files import check_classifier
from tiltyard_protocols.preview import SUBJECT, PreviewQuery
from tiltyard_quantizer.builder import Builder
from tiltyard_quantizer.preview.handler import preview
from tiltyard_quantizer.report import require_damage_within_limit
from tiltyard_quantizer.source.repository import open_submission
from tiltyard_quantizer.source.upload import find_upload
from tiltyard_service import Context
from tiltyard_settings import Settings


async def run(context: Context) -> None:
    def needs_quantizing(accepted: SubmissionAccepted) -> bool:
        return isinstance(accepted.submission, ModelSubmission) and not accepted.from_store

    async with open_artifacts(context.settings) as artifacts:
        usage_registry = await UsageRegistry.open(context.bus)
        handler = partial(quantize, Builder(context, artifacts, usage_registry))
        clear = partial(clear_staging, context.settings)
        await serve_requests(context.bus, SUBJECT, PreviewQuery, partial(preview, context.settings, artifacts))
        await context.react(
            Reaction(SubmissionAccepted, Stage.QUANTIZE, handler, slots=2, when=needs_quantizing, abandon=clear)
        )


async def quantize(builder: Builder, accepted: SubmissionAccepted, job: Job) -> None:
    """Pin the submission's commits, and quantize it into staging unless its artifact is stored already."""
    settings = builder.context.settings
    artifacts = builder.artifacts
    submission = accepted.submission
    assert isinstance(submission, ModelSubmission)
    if submission.reward_repo:
        require_readable(submission.reward_repo, accepted.access, settings)
    reward_artifact = submission.trained_reward.artifact if submission.trained_reward else None
    if reward_artifact:
        await builder.usage_registry.claim(reward_artifact, accepted)
        await require_trained_reward(reward_artifact, artifacts)
    is_gone = await _is_gone(submission, artifacts)
    if is_gone and (stored := await claim_stored_model(accepted, artifacts, builder.usage_registry, settings)):
        await job.log(f"Its files are gone, so it serves the stored artifact {stored.artifacts[-1]}.", "WARNING")
        await job.emit(ModelQuantized(**accepted.same_run(), model=stored))
        return
    # The commits that an earlier run or attempt pinned.
    earlier_pins = job.saved or accepted.model_dump(include={"commit", "base_commit", "reward_commit"})
    revision = earlier_pins["commit"] or submission.revision
    base_commit = earlier_pins["base_commit"]
    async with open_submission(submission, revision, base_commit, settings, accepted.access, artifacts) as source:
        reward_repo, reward_commit = await _pin_reward_model(submission, earlier_pins["reward_commit"], settings)
        pins: dict[str, Any] = {
            "commit": source.submitted.commit,
            "base_commit": source.base.commit if source.adapter else None,
            "reward_commit": reward_commit,
        }
        await job.save(**pins)
        await job.log(f"Reading {source.describe()}.", "INFO", **pins)
        for notice in source.notices():
            await job.log(notice)
        if source.chat_template.origin == "none" and not submission.formatter:
            await job.log(source.chat_template.describe(), "WARNING")

        built = await builder.build(source, accepted, job)
    require_damage_within_limit(built.report, settings)
    facts = pins | dict(built.report) | {"chat_template": source.chat_template.origin}
    facts |= {"reward_repo": reward_repo, "reward_artifact": reward_artifact}
    model = ModelFacts(artifact=built.artifact, adapter=built.adapter, **facts)
    await job.emit(ModelQuantized(**accepted.same_run(), model=model))


async def _is_gone(submission: ModelSubmission, artifacts: Artifacts) -> bool:
    if submission.upload:
        return await find_upload(submission.upload, artifacts) is None
    return is_folder(submission.model_repo) and not Path(submission.model_repo).exists()


async def _pin_reward_model(
    submission: ModelSubmission, earlier_pin: str | None, settings: Settings
) -> tuple[str | None, str | None]:
    """Check the reward model, and return its repository and commit.

    The operator's default may change between runs, so an earlier pin counts only for a submission's own reward model.
    """
    repo = submission.reward_repo or settings.default_reward_repo
    if repo is None or submission.trained_reward:
        return None, None
    revision = earlier_pin if submission.reward_repo else None
    setting = "reward_repo" if submission.reward_repo else "TILTYARD_DEFAULT_REWARD_REPO"
    with blamed_on(f"The reward model {repo} ({setting})"):
        async with open_snapshot(repo, revision, settings) as snapshot:
            await check_classifier(snapshot)
            return repo, snapshot.commit
