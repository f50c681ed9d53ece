"""Takes `submission.accepted`. Emits `model.quantized`."""

from functools import partial

from tiltyard.events import ModelFacts, ModelQuantized, SubmissionAccepted
from tiltyard.records import Stage
from tiltyard.submissions import ModelSubmission
from tiltyard_artifacts.staging import remove_folder, staging_folder
from tiltyard_bus import Job, Reaction
from tiltyard_hub import Snapshot, open_snapshot
from tiltyard_hub.choosing import check_classifier
from tiltyard_quantizer.pipeline import build
from tiltyard_service import Context


async def run(context: Context) -> None:
    async def clear(accepted: SubmissionAccepted) -> None:
        await remove_folder(staging_folder(context.settings, accepted))

    def has_weights(accepted: SubmissionAccepted) -> bool:
        return isinstance(accepted.submission, ModelSubmission)

    handler = partial(quantize, context)
    await context.react(Reaction(SubmissionAccepted, Stage.QUANTIZE, handler, slots=2, when=has_weights, abandon=clear))


async def quantize(context: Context, accepted: SubmissionAccepted, job: Job) -> None:
    source, reward = await _pin(context, accepted, job)
    folder = staging_folder(context.settings, accepted)
    await remove_folder(folder)
    built = await build(source, folder, job.log, context.turn)
    model = ModelFacts(
        artifact=f"{accepted.submission_id}-{accepted.run}",
        architecture=built.architecture,
        num_parameters=built.num_parameters,
        size_bytes=sum(path.stat().st_size for path in folder.iterdir()),
        commit=source.commit,
        reward_repo=reward.repo if reward else None,
        reward_commit=reward.commit if reward else None,
    )
    await job.emit(ModelQuantized(**accepted.same_run(), model=model))


async def _pin(context: Context, accepted: SubmissionAccepted, job: Job) -> tuple[Snapshot, Snapshot | None]:
    """The model and its reward model, at the commits that an earlier run or attempt pinned, if there was one."""
    submission, settings = accepted.submission, context.settings
    assert isinstance(submission, ModelSubmission)
    commit = accepted.commit or job.saved.get("commit") or submission.revision
    source = await open_snapshot(submission.model_repo, commit, settings)
    reward = None
    if submission.reward_repo:
        reward = await open_snapshot(
            submission.reward_repo, accepted.reward_commit or job.saved.get("reward_commit"), settings
        )
    elif settings.default_reward_repo:
        reward = await open_snapshot(settings.default_reward_repo, None, settings)
    pins = {"commit": source.commit, "reward_commit": reward.commit if reward else None}
    await job.save(**pins)
    await job.log(
        f"Reading {source.repo}" + (f" at commit {source.commit[:7]}." if source.commit else "."), "INFO", **pins
    )
    if reward:
        await check_classifier(reward)
    return source, reward
