"""What `tiltyard doctor` asks the notifier. Only the notifier needs to have the webhooks' URLs."""

from pydantic import BaseModel

SUBJECT = "tiltyard.webhooks"


class StatusQuery(BaseModel, frozen=True):
    """It is answered with a list of `WebhookStatus`."""


class WebhookStatus(BaseModel, frozen=True):
    number: int
    """Its place in TILTYARD_WEBHOOK_URLS, from 1."""
    signed: bool
    failure: str | None
    """Why the last post failed, while any event waits for another try."""
    delay: float
    """The age in seconds of the oldest such event."""
