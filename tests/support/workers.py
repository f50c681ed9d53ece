"""A worker of one reaction on a real bus, and a relay by which a test cuts it off."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from nats.js.errors import NotFoundError

from tests.support.waiting import eventually
from tiltyard.events import StressPassed, SubmissionDeployed
from tiltyard.states import Stage
from tiltyard_bus import Bus, Reaction, Runner
from tiltyard_bus.streams import LIFE_CYCLE
from tiltyard_process.retrying import RetryPolicy
from tiltyard_process.tasks import cancel_and_wait, until_first_ends

DURABLE = "worker-submission-deployed"


def deployed(name="a_v1", run=1):
    return SubmissionDeployed(submission_id=name, run=run)


@asynccontextmanager
async def worker(url, handler, *more, attempts=3, delay=0.02, ack_wait=30, **options):
    reactions = [Reaction(SubmissionDeployed, Stage.STRESS, handler, **options), *more]
    async with Bus.connect(url, "worker") as bus:
        started = asyncio.Event()
        runner = Runner(bus, reactions, RetryPolicy(attempts, delay), ack_wait)
        task = asyncio.create_task(runner.run(started.set))
        try:
            await eventually(lambda: started.is_set() or (task.done() and task.result()))
            yield bus
        finally:
            await cancel_and_wait(task)


async def settled(bus):
    """The server acknowledges a publish before it counts the message as pending, so that count would not do."""
    last = 0
    with suppress(NotFoundError):
        last = (await bus.jetstream.get_last_msg(LIFE_CYCLE.name, SubmissionDeployed.TYPE)).seq

    async def nothing_pending():
        info = await bus.jetstream.consumer_info(LIFE_CYCLE.name, DURABLE)
        return info if info.delivered.stream_seq >= last and not info.num_ack_pending else None

    return await eventually(nothing_pending, timeout=20)


class Handler:
    """Raises the given errors in turn, then waits for `go`, then succeeds."""

    def __init__(self, *errors, blocked=False):
        self.errors = list(errors)
        self.calls = []
        self.cancelled = 0
        self.go = asyncio.Event()
        if not blocked:
            self.go.set()

    async def __call__(self, data, job):
        self.calls.append(data)
        if self.errors:
            raise self.errors.pop(0)
        try:
            await self.go.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        await job.emit(StressPassed(**data.same_run(), rounds=[]))


@asynccontextmanager
async def relayed(nats_url):
    """Yields another URL for the server, and an event. While that is clear, bytes are held back in both directions."""
    flowing = asyncio.Event()
    flowing.set()
    port = urlsplit(nats_url).port

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while chunk := await reader.read(65536):
                await flowing.wait()
                writer.write(chunk)

    async def relay(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        await until_first_ends(copy(from_client, to_server), copy(from_server, to_client))
        to_client.close()
        to_server.close()

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield nats_url.replace(f":{port}", f":{server.sockets[0].getsockname()[1]}"), flowing
