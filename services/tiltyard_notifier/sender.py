"""Delivers the notifications to one webhook, in order and at least once. Each webhook has a sender of its own."""

import asyncio
from datetime import UTC, datetime
from itertools import count

import structlog

from tiltyard.errors import PermanentError
from tiltyard_bus.buckets import Bucket
from tiltyard_bus.history import last_sequence, message_at
from tiltyard_bus.messages import StoredMessage, decode
from tiltyard_bus.ordered_consumer import open_ordered_consumer
from tiltyard_bus.protocols.questions import WebhookStatus
from tiltyard_bus.streams import LIFE_CYCLE
from tiltyard_notifier.cursor import Cursor
from tiltyard_notifier.notifications import NOTIFIED_TYPES, Notification, notification_of
from tiltyard_notifier.webhook import PostFailed, Webhook
from tiltyard_process.metrics import WEBHOOK_DELAY, WEBHOOK_POSTS
from tiltyard_process.retrying import RetryPolicy
from tiltyard_process.tasks import keep_doing, until_first_ends
from tiltyard_service import Context

SUBJECTS = "submission.*"
"""Servers before 2.10 take only one filter for a consumer."""


class Sender:
    def __init__(self, context: Context, number: int, webhook: Webhook, cursors: Bucket[Cursor]) -> None:
        """`number` is the webhook's place in the setting. It stands for the URL, which is a secret."""
        self._bus = context.bus
        self._policy = RetryPolicy(context.settings.attempts, context.settings.retry_delay)
        self._retention = context.settings.webhook_retention
        self._number = number
        self._webhook = webhook
        self._cursors = cursors
        self._log = structlog.get_logger().bind(webhook=number)
        self._undelivered: dict[int, datetime] = {}
        """The time of each event whose last post failed, by its sequence."""
        self._failure: str | None = None
        self._has_set_aside = asyncio.Event()
        WEBHOOK_DELAY.labels(number).set_function(self._delay)
        for outcome in ("delivered", "failed", "expired"):
            WEBHOOK_POSTS.labels(number, outcome)  # Prometheus sees a rise only in a series that it has seen before.

    async def run(self) -> None:
        await until_first_ends(
            keep_doing(f"read the events for webhook {self._number}", self._follow_stream),
            keep_doing(f"read the events that webhook {self._number} refused", self._retry_set_aside),
        )

    def status(self) -> WebhookStatus:
        return WebhookStatus(
            number=self._number,
            signed=self._webhook.signs,
            failure=self._failure if self._undelivered else None,
            delay=self._delay(),
        )

    async def _follow_stream(self) -> None:
        after = (await self._cursor()).sequence
        if after > await last_sequence(self._bus, LIFE_CYCLE):
            self._log.warning("The stream has lost events, so its recent ones are posted again")
            await self._cursors.put(self._webhook.key, Cursor())
            self._undelivered.clear()
            return
        async with open_ordered_consumer(self._bus, LIFE_CYCLE.name, after=after, subject=SUBJECTS) as consumer:
            while True:
                for message in await consumer.next_batch():
                    if message.subject in NOTIFIED_TYPES:
                        await self._deliver(message)

    async def _deliver(self, message: StoredMessage) -> None:
        refusals = 0
        for failures in count(1):
            try:
                await self._try_once(message)
            except PostFailed as failure:
                refusals += failure.refuses_content
                if refusals == self._policy.attempts:
                    # A filter that dislikes one reason's words must not hold up all the events behind it.
                    await self._pass(message.sequence, is_refused=True)
                    self._has_set_aside.set()
                    return
                await asyncio.sleep(max(self._policy.delay(failures), failure.retry_after))
            else:
                await self._pass(message.sequence)
                return

    async def _retry_set_aside(self) -> None:
        """Post the refused events again until none is left, then wait for the next one."""
        self._has_set_aside.clear()
        for failures in count(self._policy.attempts):
            sequences = sorted((await self._cursor()).set_aside)
            if not sequences:
                break
            await asyncio.sleep(self._policy.delay(failures))
            for sequence in sequences:
                await self._retry(sequence)
        await self._has_set_aside.wait()

    async def _retry(self, sequence: int) -> None:
        try:
            if message := await message_at(self._bus, LIFE_CYCLE, sequence):
                await self._try_once(message)
        except PostFailed as failure:
            await asyncio.sleep(failure.retry_after)
        else:
            self._undelivered.pop(sequence, None)
            await self._pass(sequence)

    async def _try_once(self, message: StoredMessage) -> None:
        """Return once nothing more is to be done for the message, and otherwise raise PostFailed."""
        if _age(message.time) > self._retention:
            WEBHOOK_POSTS.labels(self._number, "expired").inc()
            self._log.error("Dropped an event older than TILTYARD_WEBHOOK_RETENTION", sequence=message.sequence)
        elif notification := self._read(message):
            await self._post(notification, message)
        self._undelivered.pop(message.sequence, None)

    def _read(self, message: StoredMessage) -> Notification | None:
        try:
            return notification_of(decode(message))
        except PermanentError as error:
            self._log.warning("Skipped an event that cannot be read", sequence=message.sequence, error=str(error))
            return None

    async def _post(self, notification: Notification, message: StoredMessage) -> None:
        try:
            await self._webhook.post(notification)
        except PostFailed as failure:
            WEBHOOK_POSTS.labels(self._number, "failed").inc()
            if message.sequence not in self._undelivered or str(failure) != self._failure:
                self._log.warning("Cannot post to a webhook; retrying", id=notification.id, error=str(failure))
            self._undelivered[message.sequence] = message.time
            self._failure = str(failure)
            raise
        WEBHOOK_POSTS.labels(self._number, "delivered").inc()

    async def _cursor(self) -> Cursor:
        return await self._cursors.get(self._webhook.key) or Cursor()

    async def _pass(self, sequence: int, *, is_refused: bool = False) -> None:
        await self._cursors.change(self._webhook.key, lambda at: (at or Cursor()).past(sequence, is_refused=is_refused))

    def _delay(self) -> float:
        return max(map(_age, self._undelivered.values()), default=0.0)


def _age(time: datetime) -> float:
    return (datetime.now(UTC) - time).total_seconds()
