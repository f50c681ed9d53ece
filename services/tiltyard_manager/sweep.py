"""What falls due with time and votes. The sweep changes nothing itself: it asks for actions, which the fold decides."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from nats.aio.msg import Msg

from tiltyard.events import ActionRequested, Retirement, derived_id
from tiltyard.records import Action, Record, Stage, Status
from tiltyard.stages import WORKERS
from tiltyard_arena.standings import standings_of
from tiltyard_bus import heartbeats, streams
from tiltyard_bus.connection import nats_errors
from tiltyard_db import Database
from tiltyard_db.blockage import Blockage
from tiltyard_db.queries import live_records, manager_position, retirement_paused
from tiltyard_manager.rules.blends import blends_needing, inactive_under_floor
from tiltyard_manager.rules.capacity import plan_eviction
from tiltyard_manager.rules.champion import new_champion, successor_of_failing_champion
from tiltyard_manager.rules.health import due_to_fail, grace
from tiltyard_manager.rules.retirement import retirements
from tiltyard_manager.rules.stalls import MOST_REISSUES, StallDetector
from tiltyard_metrics import DEAD_LETTERS, REISSUES, SUBMISSIONS
from tiltyard_service import Context
from tiltyard_settings import Settings
from tiltyard_tasks import Wakeup


def due_actions(
    records: Mapping[str, Record],
    paused: bool,
    position: int,
    now: datetime,
    settings: Settings,
    started: datetime | None = None,
) -> Iterator[ActionRequested]:
    """The same records at the same position give the same request ids, so two managers ask once.

    `started` is when this sweep began. The time before that may have been downtime, in which no model could recover.
    """

    def request(name: str, action: Any, by: str, reason: str, **more: Any) -> ActionRequested:
        request_id = derived_id(name, action, position)
        run = records[name].this_run()
        return ActionRequested(**run, request_id=request_id, action=action, requested_by=by, reason=reason, **more)

    for name, record in records.items():
        if _is_due_for_teardown(record, records.values(), now, settings.teardown_after):
            yield request(name, Action.TEARDOWN, "sweep", f"Its grace period of {settings.teardown_after:g} s is over.")

    standings = standings_of(records.values(), settings.retire_on, settings.error_rate, settings.held_under)
    succession = new_champion(standings)
    had_time_to_recover = started is None or now - started >= grace(settings)
    if succession is None and had_time_to_recover:
        succession = successor_of_failing_champion(standings, records, now, settings)
    if succession:
        yield request(succession.name, "crown", "policy", succession.reason)

    if not paused:
        overdue = due_to_fail(records.values(), now, settings) if had_time_to_recover else []
        for name in overdue:
            yield request(name, "give_up", "policy", "It keeps failing.", stage=Stage.SERVE, for_health=True)
        decisions = list(retirements(standings, settings))
        if not settings.retirement_dry_run:
            decisions += inactive_under_floor(records.values(), settings)
        for decision in decisions:
            if not (settings.retirement_dry_run and records[decision.name].would_retire):
                grounds = Retirement(rule=decision.rule, rivals=decision.rivals, dry_run=settings.retirement_dry_run)
                yield request(decision.name, Action.DEACTIVATE, "policy", decision.reason, retirement=grounds)

    if eviction := plan_eviction(records.values(), paused, now, settings):
        waiting = eviction.waiting.submission_id
        if eviction.yielding:
            yield request(eviction.yielding.submission_id, Action.TEARDOWN, "sweep", eviction.reason, room_for=waiting)
        else:
            yield request(waiting, "give_up", "sweep", eviction.reason, stage=eviction.waiting.stage or Stage.SERVE)


def _is_due_for_teardown(record: Record, records: Iterable[Record], now: datetime, grace: float) -> bool:
    if record.status is not Status.INACTIVE or (now - record.status_since).total_seconds() < grace:
        return False
    return not (record.serving and blends_needing(record, records))


def _request_for_stall(record: Record, stage: Stage, timeout: float) -> ActionRequested:
    count = record.reissues.get(stage, 0)
    exhausted = count >= MOST_REISSUES
    worker = WORKERS[stage]
    reason = f"The {worker} has shown no sign of it for {timeout:g} s."
    if exhausted:
        reason += f" It was sent again {count} times. Check that the {worker} runs (`tiltyard doctor`), then redeploy."
    started = record.stages[stage].started if stage in record.stages else None
    attempt = f"{record.run}/{count}/{started}"
    if stage is Stage.EVALUATE and record.evaluation:  # One run can have many evaluations that never start.
        attempt += f"/{record.evaluation.event_id}"
    return ActionRequested(
        **record.this_run(),
        request_id=derived_id(record.submission_id, stage, attempt),
        action="give_up" if exhausted else "reissue",
        stage=stage,
        requested_by="sweep",
        reason=reason,
    )


class Sweep:
    def __init__(self, context: Context, database: Database) -> None:
        self.wakeup = Wakeup()
        self.blockage = Blockage("sweep")
        self._context = context
        self._database = database
        self._stall_detector = StallDetector()
        self._started = datetime.now(UTC)
        self._position = -1
        self._records: dict[str, Record] = {}
        self._paused = False

    async def subscribe_to_heartbeats(self) -> None:
        async def on_heartbeat(message: Msg) -> None:
            stage, _, submission_id = message.data.decode(errors="replace").partition(" ")
            self._stall_detector.record_heartbeat(stage, submission_id, time.monotonic())

        with nats_errors():
            await self._context.bus.nats.subscribe(heartbeats.SUBJECT, cb=on_heartbeat)

    async def once(self) -> None:
        with self.blockage.step():
            await self._request_due_actions()
        await self.wakeup.wait(at_most=1.0)

    async def _request_due_actions(self) -> None:
        bus, settings = self._context.bus, self._context.settings
        try:
            await self._reload()
            await self._update_metrics()
        except Exception:
            self._stall_detector.reset()
            raise
        now = datetime.now(UTC)
        for request in due_actions(self._records, self._paused, self._position, now, settings, self._started):
            await bus.emit(request, cause=request.request_id)
        stalled = list(self._stall_detector.stalled(self._records.values(), time.monotonic(), settings.stall_timeout))
        for record, stage in stalled:
            request = _request_for_stall(record, stage, settings.stall_timeout)
            await bus.emit(request, cause=request.request_id)
            REISSUES.labels(stage).inc()

    async def _reload(self) -> None:
        async with self._database.read() as connection:
            position = await manager_position(connection)
            if position != self._position:
                self._records = await live_records(connection)
                self._paused = await retirement_paused(connection)
                self._position = position

    async def _update_metrics(self) -> None:
        states = Counter("waiting" if record.waiting else record.status.value for record in self._records.values())
        for state in ("pending", "waiting", "deployed", "inactive"):
            SUBMISSIONS.labels(state).set(states[state])
        self._context.bus.require_connection()
        with nats_errors():
            info = await self._context.bus.jetstream.stream_info(streams.DEAD_LETTERS.name)
        DEAD_LETTERS.set(info.state.messages)
