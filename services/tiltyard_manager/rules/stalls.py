"""Stalled work: a stage that no worker has in hand, and that is not queued behind other work."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tiltyard.events import EvaluationRequested, Event, EventData, ServiceReleased, new_event
from tiltyard.states import Stage, Status, SubmissionState
from tiltyard_arena.stages import STAGES, WORKERS
from tiltyard_bus.redo import decode_copy, redo_message
from tiltyard_db.outbox import OutboxMessage
from tiltyard_manager.rules.reports import fail_stage
from tiltyard_manager.rules.step import SOURCE, Step

MOST_REISSUES = 3


def open_stages(record: SubmissionState) -> list[Stage]:
    if record.stage:
        return [record.stage]
    running = [stage for stage, timing in record.stages.items() if timing.state == "running" and stage in WORKERS]
    unstarted = [stage for stage in record.expected_stages if stage not in record.stages and stage in WORKERS]
    return running + unstarted if record.status in (Status.DEPLOYED, Status.INACTIVE) else []


class _Attempt(NamedTuple):
    submission_id: str
    run: int
    stage: Stage
    reissues: int


class StallDetector:
    """Remembers the last heartbeat of each open stage. A stage's clock starts when the detector first sees it."""

    def __init__(self) -> None:
        self._last_heartbeat: dict[tuple[str, str], float] = {}
        """By stage and submission."""
        self._first_seen: dict[_Attempt, float] = {}

    def record_heartbeat(self, stage: str, submission_id: str, now: float) -> None:
        self._last_heartbeat[stage, submission_id] = now

    def reset(self) -> None:
        """While the manager itself is cut off, silence means nothing."""
        self._first_seen.clear()

    def stalled(
        self, records: Iterable[SubmissionState], now: float, timeout: float
    ) -> Iterator[tuple[SubmissionState, Stage]]:
        self._last_heartbeat = {key: time for key, time in self._last_heartbeat.items() if now - time < timeout}
        busy_stages = {stage for stage, _ in self._last_heartbeat}
        seen_before = self._first_seen
        self._first_seen = {}
        for record in records:
            for stage in open_stages(record):
                attempt = _Attempt(record.submission_id, record.run, stage, record.reissues.get(stage, 0))
                self._first_seen[attempt] = seen_before.get(attempt, now)
                # The profiler's stage is under way while it still waits for a turn to measure.
                queued = stage not in record.stages or stage is Stage.PROFILE
                # Queued work is alive as long as its worker is busy with any submission.
                alive = stage in busy_stages if queued else (stage, record.submission_id) in self._last_heartbeat
                if not alive and now - self._first_seen[attempt] >= timeout:
                    yield record, stage


def reissue(step: Step, record: SubmissionState, stage: Stage, reason: str) -> None:
    if stage not in open_stages(record):
        return
    count = record.reissues.get(stage, 0) + 1
    record.reissues[stage] = count
    notice = f"{STAGES[stage].title} has stalled. {reason} Sending it again ({count} of {MOST_REISSUES})."
    step.log(record, notice, "WARNING")
    if event := _input_of(step, record, stage):
        step.outgoing.append(OutboxMessage(*redo_message(event, WORKERS[stage], step.cause, step.time)))


def _input_of(step: Step, record: SubmissionState, stage: Stage) -> Event[EventData] | None:
    """The event that the stage's worker works from."""
    if stage is not Stage.EVALUATE:
        stage_input = step.stage_inputs.get(record.submission_id)
        return decode_copy(stage_input.encode(), step.time) if stage_input else None
    asked = record.evaluation
    if asked is None:
        return None
    evaluation = EvaluationRequested(
        **record.this_run(), rivals=asked.rivals, conversations=asked.conversations, gate_only=asked.gate_only
    )
    return new_event(evaluation, SOURCE).model_copy(update={"id": asked.event_id})


def give_up(step: Step, record: SubmissionState, stage: Stage, reason: str) -> None:
    if stage in open_stages(record) or (stage is Stage.SERVE and record.waiting):
        fail_stage(step, record, stage, reason)
        if stage is Stage.PROFILE:
            step.announce(ServiceReleased(**record.this_run()))
