"""Delivers events to a service's handlers, at least once, and settles every message.

A message is acknowledged only when its work is done, has failed for good, or is no longer wanted. While the work runs,
heartbeats keep it from other workers. On shutdown it is handed back at once.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, NoReturn, cast

import structlog
from faststream import AckPolicy
from faststream.message import StreamMessage
from faststream.nats import JStream, NatsMessage, PullSub
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import NotFoundError

from tiltyard.errors import PermanentError, TransientError, one_line
from tiltyard.events import Event, RunEvent
from tiltyard.retrying import RetryPolicy
from tiltyard_bus.attempts import attempt
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.connection import Bus, nats_errors
from tiltyard_bus.decoding import DeadLetter, Stored, decode
from tiltyard_bus.jobs import Entry, Job, Reaction
from tiltyard_bus.runs import EndedRuns
from tiltyard_bus.streams import stream_of
from tiltyard_tasks import cancel_and_wait, keep_doing, until_first_ends

log = structlog.get_logger()


async def _raw_bytes(message: StreamMessage[Any]) -> bytes:
    """FastStream's own decoder would keep an invalid message from the handler, and it would return for ever."""
    return bytes(message.body)


class Runner:
    def __init__(self, bus: Bus, reactions: Sequence[Reaction[Any]], policy: RetryPolicy, ack_wait: float) -> None:
        self._bus = bus
        self._reactions = reactions
        self._policy = policy
        self._ack_wait = ack_wait
        self._working: dict[tuple[str, int], asyncio.Task[None]] = {}

    async def run(self, started: Callable[[], None] = lambda: None) -> None:
        self._ledger = await Bucket.open(self._bus, "jobs", Entry)
        self._ended = await EndedRuns.open(self._bus)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._hand_back)  # Runs last, when nothing here can receive the work again.
            for reaction in self._reactions:
                await self._declare(reaction)
                for _ in range(reaction.slots):
                    await self._subscribe(reaction, stack)
            started()
            watch = keep_doing("check the consumers", self._restore_consumers, pause=self._ack_wait / 3)
            await until_first_ends(self._ended.mirror.run(), watch)

    def durable(self, reaction: Reaction[Any]) -> str:
        """One durable for each subject: servers before 2.10 silently ignore a list of filters."""
        return f"{self._bus.service}-{reaction.to.TYPE.replace('.', '-')}"

    async def _declare(self, reaction: Reaction[Any]) -> None:
        """FastStream would keep an existing durable's old configuration."""
        config = api.ConsumerConfig(
            durable_name=self.durable(reaction),
            filter_subject=reaction.to.TYPE,
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=self._ack_wait,
            max_deliver=-1,
        )
        with nats_errors():
            await self._bus.jetstream.add_consumer(stream_of(reaction.to.TYPE).name, config)

    async def _restore_consumers(self) -> None:
        """A deleted consumer stalls in silence, while the connection looks healthy."""
        for reaction in self._reactions:
            with nats_errors():
                try:
                    await self._bus.jetstream.consumer_info(stream_of(reaction.to.TYPE).name, self.durable(reaction))
                except NotFoundError:
                    log.warning("A consumer was deleted; creating it again", consumer=self.durable(reaction))
                    await self._declare(reaction)

    async def _subscribe(self, reaction: Reaction[Any], stack: AsyncExitStack) -> None:
        """One subscriber for each slot, taking one message at a time: a prefetched one would get no heartbeat."""
        subscriber = self._bus.broker.subscriber(
            reaction.to.TYPE,
            durable=self.durable(reaction),
            stream=JStream(stream_of(reaction.to.TYPE).name, declare=False),
            pull_sub=PullSub(batch_size=1, timeout=2),
            ack_policy=AckPolicy.MANUAL,
            decoder=_raw_bytes,
            no_reply=True,
            persistent=False,
        )

        async def receive(body: bytes, message: NatsMessage) -> None:
            key = (self.durable(reaction), message.raw_message.metadata.sequence.stream)
            if key in self._working:
                return  # Heartbeats were lost in an outage. The attempt that is running will settle it.
            task = self._working[key] = asyncio.create_task(self._deliver(reaction, message.raw_message))
            task.add_done_callback(lambda _: self._working.pop(key))
            await asyncio.wait([task])

        async def stop() -> None:
            with suppress(TransientError), nats_errors():
                await subscriber.stop()

        subscriber(receive)
        stack.push_async_callback(stop)
        with nats_errors():
            await subscriber.start()

    async def _hand_back(self) -> None:
        await cancel_and_wait(*self._working.values())

    async def _deliver(self, reaction: Reaction[Any], message: Msg) -> None:
        retry_in: float | None = 0

        async def work() -> None:
            nonlocal retry_in
            retry_in = await self._work(reaction, Stored.of(message))

        try:
            await until_first_ends(work(), self._beat(message))
        except Exception as error:
            log.warning("Cannot settle a message; it will come again", error=one_line(error))
            retry_in = self._policy.first_delay
        finally:
            with suppress(TransientError), nats_errors():
                await (message.ack() if retry_in is None else message.nak(delay=retry_in))

    async def _beat(self, message: Msg) -> NoReturn:
        while True:
            await asyncio.sleep(self._ack_wait / 4)
            with suppress(TransientError), nats_errors():
                await message.in_progress()

    async def _work(self, reaction: Reaction[Any], message: Stored) -> float | None:
        """Returns the seconds until the next attempt, or None when there will be none."""
        try:
            event = cast(Event[RunEvent], decode(message))
        except PermanentError as error:
            await self._bury(message, str(error))
            return None
        job = Job(self._bus, self._ledger, event, reaction.stage)
        if not reaction.when(event.data) or not await job.claim(message.sequence):
            return None
        with structlog.contextvars.bound_contextvars(submission_id=event.data.submission_id):
            outcome = await attempt(reaction, job, self._ended, self._policy)
        if outcome.dead_because:
            await self._bury(message, outcome.dead_because)
        if outcome.retry_in is None:
            await job.record(running=False, done=True, saved={})
        return outcome.retry_in

    async def _bury(self, message: Stored, cause: str) -> None:
        log.error("Dead letter", subject=message.subject, sequence=message.sequence, cause=cause)
        await self._bus.publish_raw(*DeadLetter.of(message, self._bus.service, cause).as_message())
