"""What happens to live records at the event from which the second version of the rules applies."""

from collections.abc import Iterable
from datetime import datetime

from tiltyard.records import Record, Status

_FLOOR_REASON = "Retired by the family-friendly floor"


def upgrade_records(records: Iterable[Record], now: datetime) -> None:
    for record in records:
        # Teardown and yielding are timed from these, so one in the future would put them off for good.
        record.status_since = min(record.status_since, now)
        if record.waiting:
            record.waiting.since = min(record.waiting.since, now)
        if record.status is Status.INACTIVE and (record.status_reason or "").startswith(_FLOOR_REASON):
            record.under_floor = True
