"""Takes `model.uploaded`, `submission.accepted`, `service.requested`, `service.released` and the end of a run. Emits
`service.waiting`, `service.ready` and `service.removed`.

The handlers only record in the service registry which services should run. The reconciler alone starts and removes
them, so no order of events can leave a predictor behind.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from tiltyard.errors import PermanentError, TransientError
from tiltyard.events import ModelUploaded, ServiceReady, ServiceReleased, ServiceRequested, SubmissionAccepted
from tiltyard.states import Stage
from tiltyard.submissions import ModelSubmission
from tiltyard_artifacts import Artifacts, open_artifacts
from tiltyard_bus import Bus, Job, Reaction
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.protocols.service_registry import SERVICE_LOG, SERVICE_MANIFEST, Service, open_services, service_key
from tiltyard_deployer.engines.pool import EnginePool
from tiltyard_deployer.placement.allocator import DeviceAllocator
from tiltyard_deployer.reconciler import Reconciler
from tiltyard_deployer.runtimes.interface import Runtime
from tiltyard_deployer.runtimes.kserve.manifests import render_manifest
from tiltyard_deployer.runtimes.process import ProcessRuntime
from tiltyard_modeling.hardware.discovery import find_gpus
from tiltyard_process.settings import Settings
from tiltyard_process.tasks import until_first_ends
from tiltyard_service import Context


async def run(context: Context) -> None:
    settings = context.settings
    bus = context.bus
    services = await open_services(bus)
    async with open_artifacts(settings) as artifacts, _open_runtime(context, artifacts) as runtime:

        async def log_lines(key: str) -> list[str]:
            service = await services.get(key) if key else None
            return runtime.last_log_lines(service) if service else []

        await SERVICE_LOG.serve(bus, log_lines)
        await SERVICE_MANIFEST.serve(bus, partial(_manifest_for, settings, artifacts, services))
        token = settings.predictor_token.get_secret_value() if settings.predictor_token else None
        await until_first_ends(
            context.react(
                Reaction(ModelUploaded, Stage.DEPLOY, partial(register_service, services, token=token)),
                Reaction(SubmissionAccepted, Stage.DEPLOY, declare_ready, when=needs_no_predictor),
                Reaction(ServiceRequested, Stage.PROFILE, partial(register_replica, services), starts_stage=False),
                Reaction(ServiceReleased, Stage.PROFILE, partial(mark_released, services), starts_stage=False),
            ),
            Reconciler(context, services, EnginePool(runtime, artifacts, settings)).run(),
        )


@asynccontextmanager
async def _open_runtime(context: Context, artifacts: Artifacts) -> AsyncIterator[Runtime]:
    settings = context.settings
    if settings.runtime == "processes":
        if await _another_deployer_answers(context.bus):
            raise PermanentError("Another deployer is running on this bus, and there can be only one. Stop it first.")
        gpus = await asyncio.to_thread(find_gpus, settings)  # nvidia-smi can take seconds.
        yield ProcessRuntime(settings, artifacts, DeviceAllocator(settings, gpus))
        return
    from tiltyard_deployer.runtimes.kserve.api_client import open_cluster  # Importing lightkube takes a while.
    from tiltyard_deployer.runtimes.kserve.runtime import KServeRuntime

    async with open_cluster(settings.kube_namespace) as cluster:
        context.checks.append(partial(cluster.get, "readiness"))
        yield KServeRuntime(settings, artifacts, cluster)


async def _manifest_for(
    settings: Settings, artifacts: Artifacts, services: Bucket[Service], service: Service
) -> dict[str, Any]:
    """A service that runs is rendered from the registry, which has its exact size."""
    service = await services.get(service.key) or service
    return render_manifest(service, await artifacts.config(service.model.artifact), settings)


async def _another_deployer_answers(bus: Bus) -> bool:
    with suppress(TransientError):
        await SERVICE_LOG.ask(bus, "")
        return True
    return False


async def register_service(
    services: Bucket[Service], uploaded: ModelUploaded, job: Job, token: str | None = None
) -> None:
    service = Service(
        **uploaded.same_run(),
        model=uploaded.model,
        cause=job.event.id,
        since=job.event.time.timestamp(),
        urgent=uploaded.urgent,
    )
    if token:
        service = service.model_copy(update={"token": token})
    await services.change(service.key, partial(_entry_to_store, service, replace=bool(job.event.redoof)))


async def register_replica(services: Bucket[Service], requested: ServiceRequested, job: Job) -> None:
    serving = await services.get(service_key(requested.submission_id, requested.run))
    if serving is None:
        raise PermanentError("It has no predictor to make a replica of. Only a model can be profiled.")
    service = Service(
        **requested.same_run(),
        role=requested.role,
        model=serving.model,
        cause=job.event.id,
        token=serving.token,
    )
    await services.change(service.key, partial(_entry_to_store, service, replace=True))


def _entry_to_store(service: Service, stored: Service | None, *, replace: bool) -> Service:
    """Keeps the stored entry, unless a different event asks to replace it."""
    if stored is None or (replace and stored.cause != service.cause):
        return service
    return stored


async def mark_released(services: Bucket[Service], released: ServiceReleased, _: Job) -> None:
    if service := await services.get(service_key(released.submission_id, released.run, released.role)):
        await services.change(service.key, lambda stored: (stored or service).model_copy(update={"released": True}))


def needs_no_predictor(accepted: SubmissionAccepted) -> bool:
    """The gateway itself answers for a blend or a function."""
    return not isinstance(accepted.submission, ModelSubmission)


async def declare_ready(accepted: SubmissionAccepted, job: Job) -> None:
    await job.emit(ServiceReady(**accepted.same_run(), name=accepted.submission_id.replace("_", "-"), device="none"))
