"""Takes `model.quantized`, and `submission.accepted` for a stored artifact. Emits `model.uploaded`.

It also removes unused artifacts, and prunes the buckets.
"""

from functools import partial

from tiltyard.errors import PermanentError
from tiltyard.events import ModelQuantized, ModelUploaded, SubmissionAccepted
from tiltyard.states import Stage
from tiltyard_artifacts import Artifacts, open_artifacts
from tiltyard_artifacts.staging import clear_staging, remove_folder, staged_artifacts, staging_folder
from tiltyard_artifacts.stored_models import claim_stored_model
from tiltyard_artifacts.usage import UsageRegistry
from tiltyard_bus import Job, Reaction
from tiltyard_bus.pruning import PRUNE_EVERY_SECONDS, prune_buckets
from tiltyard_process.tasks import keep_doing, until_first_ends
from tiltyard_service import Context
from tiltyard_uploader.garbage_collector import collect_garbage


async def run(context: Context) -> None:
    async with open_artifacts(context.settings) as artifacts:
        handler = partial(upload, context, artifacts)
        clear = partial(clear_staging, context.settings)
        # It has a consumer of its own, so that a rollback waits behind no quantizing and no upload.
        from_store = partial(offer_stored, artifacts, await UsageRegistry.open(context.bus))
        reactions = (
            Reaction(ModelQuantized, Stage.UPLOAD, handler, slots=2, abandon=clear),
            Reaction(SubmissionAccepted, Stage.UPLOAD, from_store, when=lambda accepted: accepted.from_store),
        )
        await until_first_ends(
            context.react(*reactions),
            collect_garbage(context, artifacts),
            keep_doing("prune the buckets", partial(prune_buckets, context.bus), pause=PRUNE_EVERY_SECONDS),
        )


async def upload(context: Context, artifacts: Artifacts, quantized: ModelQuantized, job: Job) -> None:
    for key, folder in staged_artifacts(context.settings, quantized, quantized.model).items():
        if await artifacts.manifest(key):
            continue
        if not folder.is_dir():
            raise PermanentError(
                f"The uploader finds nothing at {folder}. Give it and the quantizer the same TILTYARD_STAGING_DIR, "
                "then redeploy."
            )
        manifest = await artifacts.store(key, folder)
        await job.log(f"Stored {len(manifest.files)} files ({manifest.size / 1e6:,.0f} MB) as the artifact {key}.")
    await remove_folder(staging_folder(context.settings, quantized))
    await job.emit(ModelUploaded(**quantized.same_run(), model=quantized.model))


async def offer_stored(artifacts: Artifacts, registry: UsageRegistry, accepted: SubmissionAccepted, job: Job) -> None:
    model = await claim_stored_model(accepted, artifacts, registry)
    if model is None:
        raise PermanentError(
            "Its artifact is no longer stored: TILTYARD_ARTIFACT_RETENTION has passed since a run used it, or it was "
            "found faulty. A plain `tiltyard redeploy` builds it again, if its source has not changed."
        )
    await job.log(f"Serving the stored artifact {model.artifacts[-1]}: its source is not read.")
    await job.emit(ModelUploaded(**accepted.same_run(), model=model, urgent=accepted.urgent))
