"""One event's effect on the records. The rules fill a Step without any I/O, and take the time from the event."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from tiltyard.events import EventData, SubmissionAccepted, SubmissionDeployed, new_event
from tiltyard.ratings import RatingPoint
from tiltyard.records import Level, LogEntry, Record, Stage, StageTiming
from tiltyard_db.outbox import OutboxMessage
from tiltyard_settings import Settings

SOURCE = "deployment-manager"
LONGEST_ENTRY = 8000
RULES = 2
"""The version of the rules. History replays under the version that its last `action.configured` named.

2: times from the future are not believed, blends shield no member from the floor or from limits, and queued scorers
and evaluations are watched for stalls.
"""


def printable(text: str) -> str:
    """Text from a repository or a predictor must not steer a terminal, and PostgreSQL stores no NUL."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", text)[:LONGEST_ENTRY]


@dataclass
class Step:
    cause: str
    time: datetime
    settings: Settings
    records: dict[str, Record] = field(default_factory=dict)
    """The records that the event may touch. The rules change them in place, and add new ones."""
    rules: int = RULES
    scorers: Sequence[Stage] = ()
    """The stages that should follow each deployment."""
    paused: bool = False
    """Whether automatic retirement is paused."""
    stage_inputs: dict[str, str | None] = field(default_factory=dict)
    """For each record, the event that its present stage works from, which is sent again if the stage stalls."""
    rating_points: list[tuple[str, RatingPoint]] = field(default_factory=list)
    ended_stages: list[tuple[Stage, StageTiming]] = field(default_factory=list)
    log_entries: list[tuple[str, LogEntry]] = field(default_factory=list)
    outgoing: list[OutboxMessage] = field(default_factory=list)

    def log(self, record: Record, entry: str, level: Level = "INFO") -> None:
        self.log_entries.append(
            (record.submission_id, LogEntry(timestamp=self.time, level=level, entry=printable(entry)))
        )

    def announce(self, data: EventData, *, ends_run: int | None = None) -> str:
        """Puts an event in the outbox, and returns its id."""
        event = new_event(data, SOURCE, cause=self.cause, ordinal=len(self.outgoing), time=self.time)
        message = OutboxMessage.of(event, ends_run)
        self.outgoing.append(message)
        if isinstance(data, SubmissionAccepted | SubmissionDeployed):
            self.stage_inputs[data.submission_id] = message.body.decode()
        return event.id
