"""Enters messages into the tables: finds what an event touches, lets the rules decide, and stores their Step."""

from datetime import date
from itertools import count

import structlog
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard import events
from tiltyard.errors import PermanentError
from tiltyard.events import ActionRequested, Event, EventData, SubmissionRejected, SubmissionRequested, new_event
from tiltyard.records import Record
from tiltyard.submissions import BlendSubmission, Submission
from tiltyard_bus.messages import DeadLetter, StoredMessage, decode, request_id_of
from tiltyard_db.outbox import Outbox, OutboxMessage
from tiltyard_db.queries import Answer, fingerprint
from tiltyard_manager.rules import actions, admission, ids, ratings
from tiltyard_manager.rules.reports import REPORTS, take_report
from tiltyard_manager.rules.step import SOURCE, Step, printable
from tiltyard_manager.unit_of_work import UnitOfWork
from tiltyard_metrics import STAGE_SECONDS
from tiltyard_settings import Settings

log = structlog.get_logger()

_OWN: tuple[type[EventData], ...] = (
    SubmissionRequested,
    ActionRequested,
    events.Configured,
    events.Rated,
    events.RatingWithdrawn,
)
_READ = {kind.TYPE for kind in (*_OWN, *REPORTS)}
_SEE_ALL = SubmissionRequested | ActionRequested | events.StressPassed | events.FamilyFriendlyScored


class Projector:
    def __init__(self, settings: Settings, outbox: Outbox | None) -> None:
        """Without an outbox nothing is announced or logged, as in a replay."""
        self._settings = settings
        self._outbox = outbox

    async def apply(self, connection: AsyncConnection, messages: list[StoredMessage]) -> None:
        if not (entries := [(message, _read(message)) for message in messages if message.subject in _READ]):
            return
        readable = [event for _, event in entries if isinstance(event, Event)]
        unreadable = [request_id_of(message) for message, event in entries if isinstance(event, str)]
        pages, letters = UnitOfWork(connection), []
        await pages.prefetch(
            {event.id for event in readable},
            {
                *unreadable,
                *(e.data.request_id for e in readable if isinstance(e.data, SubmissionRequested | ActionRequested)),
            },
            {name for event in readable if (name := vars(event.data).get("submission_id"))},
        )
        settings = self._under(await pages.configured())
        for message, event in entries:
            if isinstance(event, str):
                letters += self._refuse_unreadable(pages, message, event)
            elif not pages.is_new(event.id):
                continue
            elif isinstance(event.data, events.Configured):
                await pages.configure(event.data)
                settings = self._under(event.data)
            else:
                letters += await self._enter(pages, message, event, settings)
        await pages.save(messages[-1].position)
        if self._outbox:
            await self._outbox.add(connection, letters)

    def _under(self, configured: events.Configured | None) -> Settings:
        return self._settings.model_copy(update=dict(configured)) if configured else self._settings

    async def _enter(
        self, pages: UnitOfWork, message: StoredMessage, event: Event[EventData], settings: Settings
    ) -> list[OutboxMessage]:
        step = Step(event.id, event.time, settings, await _touched(pages, event.data), handovers=pages.handovers)
        match event.data:
            case SubmissionRequested() | ActionRequested() as request:
                await self._answer(pages, step, request)
            case events.Rated(submission_id=name) as rated if name in step.records:
                old = step.records[name].ratings.get(rated.kind)
                deployed = await pages.deployed_among([*rated.rating.rivals, *(old.rivals if old else ())])
                ratings.take_rating(step, step.records[name], rated, deployed)
            case events.RatingWithdrawn(submission_id=name) as withdrawn if name in step.records:
                ratings.withdraw_rating(step, step.records[name], withdrawn)
            case events.RunEvent(submission_id=name) as report if name in step.records:
                stage = (record := step.records[name]).stage
                take_report(step, record, report)
                if record.stage not in (None, stage):
                    step.handovers[name] = event.encode().decode()
            case _:
                return self._bury(message, "The event is about a submission that does not exist")
        pages.lines += step.lines
        pages.points += step.points
        if self._outbox:
            _observe(step)
        return step.letters

    async def _answer(self, pages: UnitOfWork, step: Step, request: SubmissionRequested | ActionRequested) -> None:
        if pages.is_answered(request.request_id):
            return
        try:
            if isinstance(request, SubmissionRequested):
                submission_id = await _next_id(pages, request.submission, step.time.date())
                admission.admit(step, request, submission_id)
                pages.add(step.records[submission_id], ids.slug_of(request.submission, step.time.date()))
            else:
                submission_id = request.submission_id or ""
                step.paused = was_paused = await pages.paused()
                actions.act(step, request)
                if step.paused != was_paused:
                    await pages.pause(step.paused)
            pages.answer(Answer(request.request_id, fingerprint(request), submission_id))
        except PermanentError as refusal:
            self._refuse(pages, Answer(request.request_id, fingerprint(request), refusal=str(refusal)))
            if isinstance(request, SubmissionRequested):
                step.announce(SubmissionRejected(request_id=request.request_id, reason=str(refusal)))

    def _refuse(self, pages: UnitOfWork, answer: Answer) -> None:
        pages.answer(answer)
        if self._outbox:
            log.info("Refused a request", request_id=answer.request_id, reason=answer.refusal)

    def _refuse_unreadable(self, pages: UnitOfWork, message: StoredMessage, cause: str) -> list[OutboxMessage]:
        if message.subject != SubmissionRequested.TYPE:
            return self._bury(message, cause)
        if pages.is_answered(request_id := request_id_of(message)):
            return []
        self._refuse(pages, Answer(request_id, "", refusal=printable(cause)))
        rejected = SubmissionRejected(request_id=request_id, reason=cause)
        return [OutboxMessage.of(new_event(rejected, SOURCE, cause=message.fallback_id, time=message.time))]

    def _bury(self, message: StoredMessage, cause: str) -> list[OutboxMessage]:
        if self._outbox:
            log.error("Dead letter", subject=message.subject, sequence=message.sequence, cause=cause)
        return [OutboxMessage(*DeadLetter.of(message, SOURCE, cause).as_message())]


def _read(message: StoredMessage) -> Event[EventData] | str:
    """The event, or why it is none."""
    try:
        return decode(message)
    except PermanentError as error:
        return str(error)


def _observe(step: Step) -> None:
    for stage, timing in step.ended:
        STAGE_SECONDS.labels(stage, timing.state).observe(timing.seconds or 0)
    for name, line in step.lines:
        if line.level != "INFO":
            log.warning(line.entry, submission_id=name)


async def _touched(pages: UnitOfWork, data: EventData) -> dict[str, Record]:
    """The records that the event names, and those that they name. Requests and deployments see all live ones."""
    named = [vars(data).get("submission_id"), vars(data).get("replaces")]
    if isinstance(data, SubmissionRequested) and isinstance(data.submission, BlendSubmission):
        named += data.submission.submissions
    records = await pages.named(named)
    if isinstance(data, _SEE_ALL):
        related = [name for record in records.values() for name in (record.replaces, *record.members)]
        records = await pages.live() | await pages.named(related) | records
    return records


async def _next_id(pages: UnitOfWork, submission: Submission, day: date) -> str:
    earlier = await pages.count_of(ids.slug_of(submission, day))
    candidates = (ids.versioned_id(submission, version, day) for version in count(earlier + 1))
    # Two long names can share both their cut slug and their digest.
    while await pages.named([candidate := next(candidates)]):
        pass
    return candidate
