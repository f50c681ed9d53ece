"""Delivers events to a service's handlers, at least once, and settles every message.

A message is acknowledged only when its work is done, has failed for good, or is no longer wanted. While the work runs,
heartbeats keep it from other workers. On shutdown it is handed back at once. If the heartbeats stop and the message
goes to another worker, that one takes the job in the ledger by compare-and-set, and the first stops when it comes back.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import structlog
from faststream.nats import JStream, PullSub
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import NotFoundError

from tiltyard.errors import PermanentError, TransientError
from tiltyard.events import Event, RunEvent
from tiltyard_bus.attempts import attempt
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.connection import Bus, nats_errors
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.heartbeats import send_heartbeat
from tiltyard_bus.jobs import Job, JobLost, LedgerEntry, Reaction, ledger_sequence
from tiltyard_bus.messages import DeadLetter, StoredMessage, decode
from tiltyard_bus.pruning import current_horizon
from tiltyard_bus.streams import stream_of
from tiltyard_process.failures import one_line
from tiltyard_process.metrics import ATTEMPT_SECONDS, QUEUE_DEPTH
from tiltyard_process.retrying import RetryPolicy
from tiltyard_process.tasks import cancel_and_wait, keep_doing, until_first_ends

log = structlog.get_logger()

FETCH_SECONDS = 2


async def _settle(message: Msg, retry_in: float | None) -> None:
    with suppress(TransientError), nats_errors():
        await (message.ack() if retry_in is None else message.nak(delay=retry_in))


@dataclass(frozen=True)
class _Durable:
    """One durable for each subject: servers before 2.10 silently ignore a list of filters."""

    subject: str
    name: str
    reactions: Sequence[Reaction[Any]]
    slots: int

    @property
    def stream(self) -> str:
        return stream_of(self.subject).name

    def reaction_to(self, event: Event[RunEvent]) -> Reaction[Any] | None:
        for reaction in self.reactions:
            if event.type == reaction.to.TYPE and reaction.when(event.data):
                return reaction
        return None


class Runner:
    def __init__(
        self,
        bus: Bus,
        reactions: Sequence[Reaction[Any]],
        policy: RetryPolicy,
        ack_wait: float,
        job_timeout: float | None = None,
    ) -> None:
        self._bus = bus
        self._policy = policy
        self._ack_wait = ack_wait
        self._job_timeout = job_timeout
        self._durables = [
            _Durable(reaction.to.TYPE, self.durable(reaction), [reaction], reaction.slots) for reaction in reactions
        ]
        self._durables.append(_Durable(f"redo.{bus.service}", f"{bus.service}-redo", reactions, 1))
        self._working: dict[tuple[str, int], asyncio.Task[None]] = {}

    async def run(self, started: Callable[[], None] = lambda: None) -> None:
        self._ledger = await Bucket.open(self._bus, "jobs", LedgerEntry)
        self._ended = await EndedRuns.open(self._bus)
        for durable in self._durables:
            await self._declare(durable)
        started()
        try:
            await until_first_ends(
                *(self._fill_slot(durable) for durable in self._durables for _ in range(durable.slots)),
                keep_doing("check the consumers", self._restore_consumers, pause=self._ack_wait / 3),
            )
        finally:
            await cancel_and_wait(*self._working.values())  # Only now can no slot here receive the work again.

    def durable(self, reaction: Reaction[Any]) -> str:
        return f"{self._bus.service}-{reaction.to.TYPE.replace('.', '-')}"

    async def check(self) -> None:
        """Fails readiness if a consumer is missing, since a deleted one stalls in silence."""
        for durable in self._durables:
            if not await self._exists(durable):
                raise TransientError(f"The consumer {durable.name} is missing")

    async def _declare(self, durable: _Durable) -> None:
        """Creates or updates the consumer. FastStream would keep an existing one's old configuration."""
        config = api.ConsumerConfig(
            durable_name=durable.name,
            filter_subject=durable.subject,
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=self._ack_wait,
            max_deliver=-1,
        )
        with nats_errors():
            await self._bus.jetstream.add_consumer(durable.stream, config)

    async def _exists(self, durable: _Durable) -> bool:
        with self._bus.connected(), suppress(NotFoundError):
            info = await self._bus.jetstream.consumer_info(durable.stream, durable.name)
            QUEUE_DEPTH.labels(self._bus.service, durable.subject).set(info.num_pending or 0)
            return True
        return False

    async def _restore_consumers(self) -> None:
        for durable in self._durables:
            if not await self._exists(durable):
                log.warning("A consumer was deleted; creating it again", consumer=durable.name)
                await self._declare(durable)

    async def _fill_slot(self, durable: _Durable) -> None:
        """Takes one message at a time, since a prefetched one would get no heartbeat.

        The loop is ours. FastStream's own spins on some errors, deaf to signals, and ends on others, as in an election.
        """
        stream = JStream(durable.stream, declare=False)
        subscriber = self._bus.broker.subscriber(
            durable.subject, durable=durable.name, stream=stream, pull_sub=PullSub(), persistent=False
        )

        async def take_one() -> None:
            work = None
            with self._bus.connected(), suppress(TimeoutError):  # nats-py may raise the built-in one if nothing comes.
                if message := await subscriber.get_one(timeout=FETCH_SECONDS):
                    work = self._start_work(durable, message.raw_message)
            if work:  # Leaving the block has raised a cancellation that the pull swallowed, so `run` hands this back.
                await asyncio.wait([work])

        try:
            await keep_doing(f"take {durable.subject}", take_one)
        finally:
            with suppress(TransientError), nats_errors():
                await subscriber.stop()

    def _start_work(self, durable: _Durable, message: Msg) -> asyncio.Task[None] | None:
        key = (durable.name, message.metadata.sequence.stream)
        if key in self._working:
            return None  # Heartbeats were lost in an outage. The attempt that is running will settle it.
        task = asyncio.create_task(self._deliver(durable, message))
        self._working[key] = task
        task.add_done_callback(lambda _: self._working.pop(key))
        return task

    async def _deliver(self, durable: _Durable, message: Msg) -> None:
        try:
            retry_in = await self._work(durable, message)
        except JobLost:
            # An ack would drop the message if the new owner died, and a nak would take it away from that one.
            log.warning("Another worker has taken this job over, so this one has stopped", subject=message.subject)
            return
        except asyncio.CancelledError:
            await _settle(message, retry_in=0)
            raise
        except Exception as error:
            log.warning("Cannot settle a message; it will come again", error=one_line(error))
            retry_in = self._policy.first_delay
        await _settle(message, retry_in)

    async def _work(self, durable: _Durable, raw: Msg) -> float | None:
        """Makes one attempt at a message. Returns the seconds until the next, or None when there will be none."""
        message = StoredMessage.of(raw)
        try:
            event = cast(Event[RunEvent], decode(message))
        except PermanentError as error:
            await self._dead_letter(message, str(error))
            return None
        reaction = durable.reaction_to(event)
        if reaction is None:
            return None
        job = Job(self._bus, self._ledger, event, reaction.stage)

        async def work() -> float | None:
            if message.time < current_horizon() and await self._ended.has_ended(event.data):
                return None  # The ledger may have forgotten it. A consumer that is created again reads every message.
            if not await job.claim(ledger_sequence(message), raw.metadata.num_delivered):
                return None
            try:
                return await self._attempt(reaction, job, message)
            except asyncio.CancelledError:
                with suppress(TransientError, JobLost):
                    await job.record(running=False)  # Or the next worker would take this one for dead.
                raise

        with structlog.contextvars.bound_contextvars(submission_id=event.data.submission_id):
            return await until_first_ends(work(), self._send_heartbeats(raw, job))

    async def _attempt(self, reaction: Reaction[Any], job: Job, message: StoredMessage) -> float | None:
        started = time.monotonic()
        outcome = await attempt(reaction, job, self._ended, self._policy, self._job_timeout)
        seconds = time.monotonic() - started
        ATTEMPT_SECONDS.labels(self._bus.service, outcome.label).observe(seconds)
        log.info("Attempt ended", type=job.event.type, outcome=outcome.label, seconds=round(seconds, 3))
        if outcome.dead_because:
            await self._dead_letter(message, outcome.dead_because)
        if outcome.retry_in is None:
            await job.record(running=False, done=True, saved={})
        return outcome.retry_in

    async def _send_heartbeats(self, message: Msg, job: Job) -> NoReturn:
        while True:
            await send_heartbeat(self._bus, job.event.data.submission_id, job.stage)
            await asyncio.sleep(min(self._ack_wait / 4, 1))
            with suppress(TransientError), nats_errors():
                await message.in_progress()

    async def _dead_letter(self, message: StoredMessage, cause: str) -> None:
        log.error("Dead letter", subject=message.subject, sequence=message.sequence, cause=cause)
        await self._bus.publish_raw(*DeadLetter.of(message, self._bus.service, cause).as_message())
