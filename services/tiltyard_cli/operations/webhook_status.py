"""Asks the notifier how its webhooks are doing. Nothing is posted to them."""

from tiltyard.errors import TransientError
from tiltyard_bus import Bus
from tiltyard_bus.protocols.webhook_status import SUBJECT, StatusQuery, WebhookStatus
from tiltyard_bus.request_reply import send_request


async def fetch_webhook_statuses(bus: Bus) -> list[WebhookStatus]:
    """There are none unless a notifier with URLs is running."""
    try:
        answer = await send_request(bus, SUBJECT, StatusQuery(), "notifier", timeout=10)
    except TransientError:
        return []
    return [WebhookStatus.model_validate(status) for status in answer]


def describe_failures(statuses: list[WebhookStatus]) -> str:
    return " ".join(
        f"Webhook {status.number} is {status.delay:,.0f} s behind: {status.failure}."
        for status in statuses
        if status.failure
    )
