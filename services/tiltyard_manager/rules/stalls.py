"""Stalled work: a stage that no worker has in hand, and that is not queued behind other work."""

from collections.abc import Iterable, Iterator

from tiltyard.events import Event, EventData, ServiceReleased
from tiltyard.records import Record, Stage, Status
from tiltyard.stages import STAGES, WORKERS
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.redo import decode_any, redo_message
from tiltyard_db.outbox import OutboxMessage
from tiltyard_manager.rules.reports import fail_stage
from tiltyard_manager.rules.step import Step

MOST_REISSUES = 3


def open_stages(record: Record) -> list[Stage]:
    if record.stage:
        return [record.stage]
    running = [stage for stage, timing in record.stages.items() if timing.state == "running" and stage in WORKERS]
    return running if record.status in (Status.DEPLOYED, Status.INACTIVE) else []


class Watch:
    """Remembers the last sign of life of each open stage. Its clock starts when it first sees one."""

    def __init__(self) -> None:
        self._heard: dict[tuple[str, str], float] = {}
        self._seen: dict[tuple[str, int, Stage, int], float] = {}

    def hear(self, stage: str, submission_id: str, now: float) -> None:
        self._heard[stage, submission_id] = self._heard[stage, ""] = now

    def forget(self) -> None:
        """While the manager itself is cut off, silence means nothing."""
        self._seen.clear()

    def stalled(self, records: Iterable[Record], now: float, timeout: float) -> Iterator[tuple[Record, Stage]]:
        self._heard = {key: time for key, time in self._heard.items() if now - time < timeout}
        earlier, self._seen = self._seen, {}
        for record, stage in ((one, its) for one in records for its in open_stages(one)):
            key = record.submission_id, record.run, stage, record.reissues.get(stage, 0)
            # The profiler's stage is under way while it still waits for a turn to measure.
            queued = stage not in record.stages or stage is Stage.PROFILE
            alive = (stage, "" if queued else record.submission_id) in self._heard
            self._seen[key] = earlier.get(key, now)
            if not alive and now - self._seen[key] >= timeout:
                yield record, stage


def reissue(step: Step, record: Record, stage: Stage | None, reason: str) -> None:
    if stage is None or stage not in open_stages(record):
        return
    count = record.reissues[stage] = record.reissues.get(stage, 0) + 1
    step.log(
        record, f"{STAGES[stage].title} has stalled. {reason} Sending it again ({count} of {MOST_REISSUES}).", "WARNING"
    )
    if (body := step.handovers.get(record.submission_id)) and stage is not Stage.EVALUATE:
        event: Event[EventData] = decode_any(StoredMessage("", 0, step.time, "redo.", body.encode(), {}))
        step.letters.append(OutboxMessage(*redo_message(event, WORKERS[stage], step.cause, step.time)))


def give_up(step: Step, record: Record, stage: Stage | None, reason: str) -> None:
    if stage and (stage in open_stages(record) or (stage is Stage.SERVE and record.waiting)):
        fail_stage(step, record, stage, reason)
        if stage is Stage.PROFILE:
            step.announce(ServiceReleased(**record.this_run()))
