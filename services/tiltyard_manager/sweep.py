"""What falls due with time and votes. The sweep changes nothing itself: it asks for actions, which the fold decides."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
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
from tiltyard_db.queries import live_records, manager_position, retirement_paused
from tiltyard_manager.rules.capacity import blends_needing, make_room
from tiltyard_manager.rules.champion import new_champion
from tiltyard_manager.rules.retirement import retirements
from tiltyard_manager.rules.stalls import MOST_REISSUES, Watch
from tiltyard_metrics import DEAD_LETTERS, REISSUES, SUBMISSIONS
from tiltyard_service import Context
from tiltyard_settings import Settings
from tiltyard_tasks import Wakeup


def due_actions(
    records: Mapping[str, Record], paused: bool, position: int, now: datetime, settings: Settings
) -> Iterator[ActionRequested]:
    """The same books give the same request ids, so two managers ask once."""

    def request(name: str, action: Any, by: str, reason: str, **more: Any) -> ActionRequested:
        asked = {"action": action, "requested_by": by, "reason": reason, **more}
        return ActionRequested(**records[name].this_run(), request_id=derived_id(name, action, position), **asked)

    for name, record in records.items():
        overdue = (now - record.status_since).total_seconds() >= settings.teardown_after
        if (
            record.status is Status.INACTIVE
            and overdue
            and not (record.serving and blends_needing(record, records.values()))
        ):
            yield request(name, Action.TEARDOWN, "sweep", f"Its grace period of {settings.teardown_after:g} s is over.")

    standings = standings_of(records.values(), settings.retire_on, settings.error_rate, settings.held_under)
    if heir := new_champion(standings):
        yield request(heir[0], "crown", "policy", heir[1])
    for verdict in () if paused else retirements(standings, settings):
        if not (settings.retirement_dry_run and records[verdict.name].would_retire):
            grounds = Retirement(rule=verdict.rule, rivals=verdict.rivals, dry_run=settings.retirement_dry_run)
            yield request(verdict.name, Action.DEACTIVATE, "policy", verdict.reason, retirement=grounds)
    if room := make_room(records.values(), paused, now, settings):
        waiting = room.waiting.submission_id
        if room.yielding:
            yield request(room.yielding.submission_id, Action.TEARDOWN, "sweep", room.reason, room_for=waiting)
        else:
            yield request(waiting, "give_up", "sweep", room.reason, stage=room.waiting.stage or Stage.SERVE)


def _about_stall(record: Record, stage: Stage, timeout: float) -> ActionRequested:
    count, worker = record.reissues.get(stage, 0), WORKERS[stage]
    reason = f"The {worker} has shown no sign of it for {timeout:g} s."
    if exhausted := count >= MOST_REISSUES:
        reason += f" It was sent again {count} times. Check that the {worker} runs (`tiltyard doctor`), then redeploy."
    started = timing.started if (timing := record.stages.get(stage)) else None
    return ActionRequested(
        **record.this_run(),
        request_id=derived_id(record.submission_id, stage, f"{record.run}/{count}/{started}"),
        action="give_up" if exhausted else "reissue",
        stage=stage,
        requested_by="sweep",
        reason=reason,
    )


class Sweep:
    def __init__(self, context: Context, database: Database) -> None:
        self.wakeup = Wakeup()
        self._context = context
        self._database = database
        self._watch = Watch()
        self._position, self._records, self._paused = -1, dict[str, Record](), False

    async def listen(self) -> None:
        async def hear(message: Msg) -> None:
            stage, _, submission_id = message.data.decode(errors="replace").partition(" ")
            self._watch.hear(stage, submission_id, time.monotonic())

        with nats_errors():
            await self._context.bus.nats.subscribe(heartbeats.SUBJECT, cb=hear)

    async def once(self) -> None:
        bus, settings = self._context.bus, self._context.settings
        try:
            await self._look()
        except Exception:
            self._watch.forget()
            raise
        for request in due_actions(self._records, self._paused, self._position, datetime.now(UTC), settings):
            await bus.emit(request, cause=request.request_id)
        for record, stage in list(
            self._watch.stalled(self._records.values(), time.monotonic(), settings.stall_timeout)
        ):
            await bus.emit(request := _about_stall(record, stage, settings.stall_timeout), cause=request.request_id)
            REISSUES.labels(stage).inc()
        await self.wakeup.wait(at_most=1.0)

    async def _look(self) -> None:
        async with self._database.read() as connection:
            if (position := await manager_position(connection)) != self._position:
                self._records, self._paused = await live_records(connection), await retirement_paused(connection)
                self._position = position
        states = Counter("waiting" if record.waiting else record.status.value for record in self._records.values())
        for state in ("pending", "waiting", "deployed", "inactive"):
            SUBMISSIONS.labels(state).set(states[state])
        self._context.bus.require_connection()
        with nats_errors():
            DEAD_LETTERS.set((await self._context.bus.jetstream.stream_info(streams.DEAD_LETTERS.name)).state.messages)
