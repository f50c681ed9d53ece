"""Gives old events to the manager's projector, through the upcaster."""

from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard.events import Configured, Event, EventData, SubmissionProposed, derived_id
from tiltyard_bus.messages import StoredMessage, readable
from tiltyard_db.arenas import load_arenas, save_arena
from tiltyard_db.database import insert_if_new
from tiltyard_db.outbox import Outbox
from tiltyard_db.queries import Answer, stored_configuration
from tiltyard_db.tables import answers
from tiltyard_manager.projector import Projector
from tiltyard_manager.rules.step import printable
from tiltyard_upgrade.life_cycle.announcements import SECOND_RULES, TODAYS_RULES, Announcements, rules_of
from tiltyard_upgrade.life_cycle.first_rules import end_first_rules
from tiltyard_upgrade.life_cycle.upcaster import Upcaster

_MAY_DIFFER = ("submission.requested", "action.", "stress.passed", "score.family_friendly")


class OldFold:
    """Call `begin`, and then `apply` for each batch, all in one transaction."""

    def __init__(
        self, connection: AsyncConnection, announcements: Announcements, configured: Configured, outbox: Outbox | None
    ) -> None:
        self._connection = connection
        self._announcements = announcements
        self._configured = configured
        self._projector = Projector(configured, outbox)
        self._upcaster = Upcaster(announcements, configured, announcements.first_rules or TODAYS_RULES)
        self._batch: list[StoredMessage] = []

    async def begin(self) -> None:
        if in_force := await stored_configuration(self._connection):
            self._upcaster.rules = rules_of(in_force)
        # The fold passes over a request that has an answer, so none that was refused is accepted now.
        for request_id, reason in self._announcements.rejected.items():
            refusal = Answer(request_id, fingerprint="", refusal=printable(reason))
            await self._connection.execute(insert_if_new(self._connection, answers), vars(refusal))

    async def apply(self, messages: list[StoredMessage]) -> None:
        for message in messages:
            may_differ = self._upcaster.rules < TODAYS_RULES and message.subject.startswith(_MAY_DIFFER)
            # An installation that went back to an earlier version has old rules after today's.
            if (may_differ or message.subject == Configured.TYPE) and (event := readable(message)):
                await self._prepare_for(event, message)
                self._batch += self._upcast(event, message)
            else:
                self._batch.append(message)
        await self._flush()

    async def _prepare_for(self, event: Event[EventData], message: StoredMessage) -> None:
        """Makes the changes that no event of today's stands for."""
        if isinstance(event.data, Configured) and self._upcaster.rules < SECOND_RULES <= rules_of(event.data):
            await self._flush()
            await end_first_rules(self._connection, message.time, message.position)
        # Version 0.2.0 made an arena manual if a mere lead would have undone a promotion. Only its proposals show that.
        for proposal in self._announcements.caused_by(event, SubmissionProposed):
            await self._flush()
            arena = (await load_arenas(self._connection)).get(proposal.arena)
            if arena and proposal.promotion_delay is None:
                arena.change_settings(promotion="manual")
                await save_arena(self._connection, arena)

    def _upcast(self, event: Event[EventData], message: StoredMessage) -> list[StoredMessage]:
        if self._upcaster.rules < SECOND_RULES:  # That version believed any time, and a function's id has its date.
            message = replace(message, time=max(message.time, event.time))
        upcast = []
        for place, data in enumerate(self._upcaster.upcast(event)):
            event_id = derived_id(event.id, data.TYPE, place) if place else event.id
            body = event.model_copy(update={"id": event_id, "type": data.TYPE, "data": data}).encode()
            upcast.append(replace(message, subject=data.TYPE, body=body))
        return upcast

    async def _flush(self) -> None:
        await self._projector.apply(self._connection, self._batch)
        self._batch = []
