"""Takes `submission.deployed`, `.failed`, `.deactivated`, `.proposed` and `.promoted`. Emits nothing.

It does not use the runner, which serves stages: that skips the events of ended runs, and gives up within a minute.
"""

import asyncio

import httpx
import structlog

from tiltyard_bus.buckets import Bucket
from tiltyard_bus.history import last_sequence
from tiltyard_bus.protocols.questions import WEBHOOK_STATUSES, WebhookStatus
from tiltyard_bus.streams import LIFE_CYCLE
from tiltyard_notifier.cursor import Cursor
from tiltyard_notifier.sender import Sender
from tiltyard_notifier.webhook import Webhook
from tiltyard_process.settings.webhooks import parse_signing_keys, parse_urls
from tiltyard_process.tasks import until_first_ends
from tiltyard_service import Context

log = structlog.get_logger()


async def run(context: Context) -> None:
    settings = context.settings
    urls = parse_urls(settings.webhook_urls)
    if not urls:
        context.started.set()
        await asyncio.Event().wait()  # Compose and Kubernetes would restart a service that ends.
    keys = parse_signing_keys(settings.webhook_secret)
    if not keys:
        log.warning("Posts are not signed. Set TILTYARD_WEBHOOK_SECRET, so that receivers can verify them")
    cursors = await Bucket.open(context.bus, "webhooks", Cursor)
    end = Cursor(sequence=await last_sequence(context.bus, LIFE_CYCLE))
    # Without a limit on connections, receivers that hang cannot keep another waiting for one.
    async with httpx.AsyncClient(limits=httpx.Limits(max_connections=None), timeout=None) as http:
        senders = []
        for number, url in enumerate(urls, 1):
            webhook = Webhook(http, url, keys, settings.webhook_timeout)
            await cursors.change(webhook.key, lambda stored: stored or end)  # A URL that is new gets no history.
            senders.append(Sender(context, number, webhook, cursors))

        async def report(_: None) -> list[WebhookStatus]:
            return [sender.status() for sender in senders]

        await WEBHOOK_STATUSES.serve(context.bus, report)
        context.started.set()
        await until_first_ends(*(sender.run() for sender in senders))
