"""One event's effect on the records. The rules fill a Step without any I/O, and take the time from the event."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from tiltyard.arenas import Promotion
from tiltyard.events import EventData, SubmissionAccepted, SubmissionDeployed, new_event
from tiltyard.presets import DEFAULT_PRESET, Preset
from tiltyard.ratings import RatingPoint, VoteKind
from tiltyard.records import Level, LogEntry, Record, Stage, StageTiming
from tiltyard_arena.contenders import is_held
from tiltyard_arena.standings import Standings, standings_of
from tiltyard_db.arenas import Arenas, ArenaState, only_main
from tiltyard_db.outbox import OutboxMessage
from tiltyard_process.settings import Settings

SOURCE = "deployment-manager"
LONGEST_ENTRY = 8000
RULES = 3
"""The version of the rules. History replays under the version that its last `action.configured` named.

2: times from the future are not believed, blends shield no member from the floor or from limits, and queued scorers
and evaluations are watched for stalls.
3: a replacement for the champion takes its title, each change of champion is announced and kept, and arenas have a
margin.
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
    default_preset: Preset | None = DEFAULT_PRESET
    """As the last `action.configured` says."""
    scorers: Sequence[Stage] = ()
    """The stages that should follow each deployment."""
    arenas: Arenas = field(default_factory=only_main)
    """All of them. The rules change them in place, and add new ones."""
    stage_inputs: dict[str, str | None] = field(default_factory=dict)
    """For each record, the event that its present stage works from, which is sent again if the stage stalls."""
    rating_points: list[tuple[str, RatingPoint]] = field(default_factory=list)
    promotions: list[tuple[str, Promotion]] = field(default_factory=list)
    ended_stages: list[tuple[Stage, StageTiming]] = field(default_factory=list)
    log_entries: list[tuple[str, LogEntry]] = field(default_factory=list)
    outgoing: list[OutboxMessage] = field(default_factory=list)

    def settings_of(self, arena: str) -> Settings:
        return self.arenas[arena].settings_over(self.settings)

    def arena_of(self, record: Record) -> ArenaState:
        return self.arenas[record.arena]

    def records_in(self, arena: str) -> dict[str, Record]:
        return {name: record for name, record in self.records.items() if record.arena == arena}

    def champion_of(self, arena: str) -> Record | None:
        return next((record for record in self.records_in(arena).values() if record.champion), None)

    def standings(self, arena: str, kind: VoteKind | None = None) -> Standings:
        """By the votes that decide in the arena, unless another kind is given."""
        return standings_of(self.records_in(arena).values(), self.arenas[arena].policy(self.settings), kind)

    def is_held(self, record: Record) -> bool:
        return is_held(record, self.settings_of(record.arena).held_under)

    def seconds_since(self, time: datetime) -> float:
        return max((self.time - time).total_seconds(), 0)  # Two machines' clocks may disagree.

    def log(self, record: Record, entry: str, level: Level = "INFO") -> None:
        self.log_entries.append(
            (record.submission_id, LogEntry(timestamp=self.time, level=level, entry=printable(entry)))
        )

    def announce(self, data: EventData, *, ends_run: int | None = None) -> str:
        """Puts an event in the outbox, and returns its id."""
        event = new_event(data, SOURCE, cause=self.cause, ordinal=len(self.outgoing), time=self.time)
        message = OutboxMessage.of(event, ends_run)
        self.outgoing.append(message)
        if isinstance(data, SubmissionAccepted) or (isinstance(data, SubmissionDeployed) and not data.returns):
            self.stage_inputs[data.submission_id] = message.body.decode()
        return event.id
