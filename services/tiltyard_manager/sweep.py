"""What falls due with time and votes. The sweep changes nothing itself: it asks for actions, which the fold decides."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from tiltyard.events import ActionRequested, Retirement, derived_id
from tiltyard.records import Action, Record, Status
from tiltyard_arena.field import field_of
from tiltyard_db import Database
from tiltyard_db.records import live_records, manager_position, retirement_paused
from tiltyard_manager.policy import new_champion, retirements
from tiltyard_manager.requests import blends_needing
from tiltyard_service import Context
from tiltyard_settings import Settings
from tiltyard_tasks import Wakeup


def due_actions(
    records: Mapping[str, Record], paused: bool, position: int, now: datetime, settings: Settings
) -> Iterator[ActionRequested]:
    """The same books give the same request ids, so two managers ask once."""

    def request(name: str, action: Any, by: str, reason: str, retirement: Retirement | None = None) -> ActionRequested:
        asked = {"action": action, "requested_by": by, "reason": reason, "retirement": retirement}
        return ActionRequested(**records[name].this_run(), request_id=derived_id(name, action, position), **asked)

    for name, record in records.items():
        overdue = (now - record.status_since).total_seconds() >= settings.teardown_after
        if (
            record.status is Status.INACTIVE
            and overdue
            and not (record.serving and blends_needing(record, records.values()))
        ):
            yield request(name, Action.TEARDOWN, "sweep", f"Its grace period of {settings.teardown_after:g} s is over.")

    field = field_of(records.values(), settings.retire_on, settings.error_rate, settings.held_under)
    if heir := new_champion(field):
        yield request(heir[0], "crown", "policy", heir[1])
    for verdict in () if paused else retirements(field, settings):
        if not (settings.retirement_dry_run and records[verdict.name].would_retire):
            grounds = Retirement(rule=verdict.rule, rivals=verdict.rivals, dry_run=settings.retirement_dry_run)
            yield request(verdict.name, Action.DEACTIVATE, "policy", verdict.reason, grounds)


class Sweep:
    def __init__(self, context: Context, database: Database) -> None:
        self.wakeup = Wakeup()
        self._context = context
        self._database = database

    async def once(self) -> None:
        async with self._database.read() as connection:
            position = await manager_position(connection)
            records, paused = await live_records(connection), await retirement_paused(connection)
        for request in due_actions(records, paused, position, datetime.now(UTC), self._context.settings):
            await self._context.bus.emit(request, cause=request.request_id)
        await self.wakeup.wait(at_most=1.0)
