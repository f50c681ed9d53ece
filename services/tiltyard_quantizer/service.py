"""Takes `submission.accepted`. Emits `model.quantized`."""

from functools import partial

from tiltyard.events import ModelFacts, ModelQuantized, SubmissionAccepted
from tiltyard.records import Stage
from tiltyard.submissions import ModelSubmission
from tiltyard_artifacts import Artifacts, open_artifacts
from tiltyard_artifacts.staging import clear_staging, staging_folder
from tiltyard_artifacts.usage import UsageRegistry
from tiltyard_auth.repository_access import require_readable
from tiltyard_bus import Job, Reaction
from tiltyard_bus.request_reply import serve_requests
from tiltyard_hub import open_snapshot
from tiltyard_hub.model_files import check_classifier
from tiltyard_protocols.preview import SUBJECT, PreviewQuery
from tiltyard_quantizer.pipeline import Pipeline
from tiltyard_quantizer.preview.handler import preview
from tiltyard_quantizer.report import REPORT_FILE, Report, describe_damage, require_tolerable
from tiltyard_quantizer.source.repository import open_source
from tiltyard_service import Context
from tiltyard_settings import Settings


async def run(context: Context) -> None:
    def has_weights(accepted: SubmissionAccepted) -> bool:
        return isinstance(accepted.submission, ModelSubmission)

    async with open_artifacts(context.settings) as artifacts:
        handler = partial(quantize, context, artifacts, await UsageRegistry.open(context.bus))
        clear = partial(clear_staging, context.settings)
        await serve_requests(context.bus, SUBJECT, PreviewQuery, partial(preview, context.settings))
        await context.react(
            Reaction(SubmissionAccepted, Stage.QUANTIZE, handler, slots=2, when=has_weights, abandon=clear)
        )


async def quantize(
    context: Context, artifacts: Artifacts, uses: UsageRegistry, accepted: SubmissionAccepted, job: Job
) -> None:
    submission, settings = accepted.submission, context.settings
    assert isinstance(submission, ModelSubmission)
    if submission.reward_repo:
        require_readable(submission.reward_repo, accepted.access, settings)
    # The commits that an earlier run or attempt pinned.
    pins = job.saved or accepted.model_dump(include={"commit", "base_commit", "reward_commit"})
    async with open_source(
        submission.model_repo, pins["commit"] or submission.revision, pins["base_commit"], settings, accepted.access
    ) as source:
        reward_repo, reward_commit = await _reward(submission, pins["reward_commit"], settings)
        pins = {
            "commit": source.submitted.commit,
            "base_commit": source.base.commit if source.adapter else None,
            "reward_commit": reward_commit,
        }
        await job.save(**pins)
        await job.log(f"Reading {source.describe()}.", "INFO", **pins)

        key = await source.key(submission.quantization_profile)
        await uses.claim(key, accepted)
        await clear_staging(settings, accepted)
        if (report := await _reusable(artifacts, key, job)) is None:
            pipeline = Pipeline(
                source, submission.quantization_profile, settings, job.log, context.turn, will_serve=True
            )
            report = await pipeline.build(staging_folder(settings, accepted))
    require_tolerable(report, settings)
    model = ModelFacts(artifact=key, reward_repo=reward_repo, **pins, **dict(report))
    await job.emit(ModelQuantized(**accepted.same_run(), model=model))


async def _reward(submission: ModelSubmission, pinned: str | None, settings: Settings) -> tuple[str | None, str | None]:
    """The reward model and its commit. The operator's default may change between runs, so its old pin is not used."""
    if (repo := submission.reward_repo or settings.default_reward_repo) is None:
        return None, None
    async with open_snapshot(repo, pinned if submission.reward_repo else None, settings) as snapshot:
        await check_classifier(snapshot)
        return repo, snapshot.commit


async def _reusable(artifacts: Artifacts, key: str, job: Job) -> Report | None:
    if not await artifacts.manifest(key) or not (kept := await artifacts.backend.get_bytes(f"{key}/{REPORT_FILE}")):
        return None
    report = Report.model_validate_json(kept)
    await job.log(f"These weights are stored already, as the artifact {key}: nothing to download, quantize or upload.")
    if report.damage:
        await job.log(describe_damage(report.damage))
    return report
