"""What falls due with time. The sweep changes nothing itself: it asks for actions, which the fold then decides."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from tiltyard.events import ActionRequested, derived_id
from tiltyard.records import Action, Record, Status
from tiltyard_bus.loops import Wakeup
from tiltyard_db import Database
from tiltyard_db.records import records_in
from tiltyard_service import Context


def due_teardowns(records: Iterable[Record], now: datetime, grace: float) -> Iterator[ActionRequested]:
    for record in records:
        if record.status is Status.INACTIVE and (now - record.status_since).total_seconds() >= grace:
            yield ActionRequested(
                **record.this_run(),
                request_id=derived_id(record.submission_id, Action.TEARDOWN, record.run),
                action=Action.TEARDOWN,
                requested_by="sweep",
                reason=f"It was inactive for the grace period of {grace:g} s.",
            )


class Sweep:
    def __init__(self, context: Context, database: Database) -> None:
        self.wakeup = Wakeup()
        self._context = context
        self._database = database

    async def once(self) -> None:
        async with self._database.read() as connection:
            records = await records_in(connection, Status.INACTIVE)
        for request in due_teardowns(records.values(), datetime.now(UTC), self._context.settings.teardown_after):
            await self._context.bus.emit(request, cause=request.request_id)
        await self.wakeup.wait(at_most=1.0)
