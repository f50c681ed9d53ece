"""Takes `model.uploaded`, and the end of a run. Emits `service.ready` and `service.removed`.

The handler only records that a service is wanted. One loop starts and removes services, so no order of events can
leave a predictor behind.
"""

from functools import partial

from nats.aio.msg import Msg

from tiltyard.events import ModelUploaded
from tiltyard.records import Stage
from tiltyard_artifacts import open_artifacts
from tiltyard_bus import Job, Reaction
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.loops import until_first_ends
from tiltyard_bus.registry import LOG_SUBJECT, Service, open_services
from tiltyard_deployer.fleet import Fleet
from tiltyard_deployer.processes import ProcessRuntime
from tiltyard_service import Context


async def run(context: Context) -> None:
    services = await open_services(context.bus)
    async with open_artifacts(context.settings) as artifacts:
        runtime = ProcessRuntime(context.settings, artifacts)

        async def send_log(request: Msg) -> None:
            await request.respond("\n".join(runtime.last_lines(request.data.decode())).encode())

        await context.bus.nats.subscribe(LOG_SUBJECT, cb=send_log)
        await until_first_ends(
            context.react(Reaction(ModelUploaded, Stage.DEPLOY, partial(want, services))),
            Fleet(context, services, runtime).run(),
        )


async def want(services: Bucket[Service], uploaded: ModelUploaded, job: Job) -> None:
    service = Service(**uploaded.same_run(), model=uploaded.model, cause=job.event.id)
    await services.change(service.key, lambda known: known or service)
