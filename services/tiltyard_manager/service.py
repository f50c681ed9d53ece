"""Takes the life-cycle stream. Emits `submission.*`, `evaluation.requested`, `action.*` and `redo.*`."""

from tiltyard.events import Configured
from tiltyard_bus.streams import LIFE_CYCLE
from tiltyard_db import open_database
from tiltyard_db.fold import fold
from tiltyard_db.outbox import Outbox
from tiltyard_db.tables import manager_cursor, manager_outbox
from tiltyard_manager.projector import Projector
from tiltyard_manager.sweep import Sweep
from tiltyard_service import Context
from tiltyard_tasks import keep_doing, until_first_ends


async def run(context: Context) -> None:
    async with open_database(context.settings) as database:
        outbox = Outbox(database, manager_outbox)
        projector = Projector(context.settings, outbox)
        sweep = Sweep(context, database)

        def committed() -> None:
            outbox.wakeup.ring()
            sweep.wakeup.ring()

        await sweep.subscribe_to_heartbeats()
        await context.bus.emit(Configured(**context.settings.model_dump(include=set(Configured.model_fields))))
        context.checks.append(database.check)
        context.started.set()
        await until_first_ends(
            fold(context.bus, LIFE_CYCLE, database, manager_cursor, projector.apply, committed),
            outbox.relay(context.bus),
            keep_doing("sweep", sweep.once, pause=0.1),
        )
