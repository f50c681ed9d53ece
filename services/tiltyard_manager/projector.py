"""Applies events to the manager's tables: loads what an event touches, lets the rules decide, and stores their Step."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from typing import NamedTuple

import structlog
from sqlalchemy.ext.asyncio import AsyncConnection

from tiltyard import events
from tiltyard.actions import Evaluate, RollBack
from tiltyard.errors import PermanentError, one_line
from tiltyard.events import (
    ActionRequested,
    ArenaRequested,
    Configured,
    Event,
    EventData,
    SubmissionRejected,
    SubmissionRequested,
    new_event,
)
from tiltyard.states import SubmissionState
from tiltyard.submissions import BlendSubmission, Submission
from tiltyard_bus.messages import StoredMessage, decode, request_id_of
from tiltyard_db.outbox import Outbox, OutboxMessage
from tiltyard_db.queries import Answer, fingerprint
from tiltyard_manager.rules import actions, admission, arenas, ids, ratings
from tiltyard_manager.rules.reports import REPORTS, apply_report
from tiltyard_manager.rules.step import SOURCE, Step, printable
from tiltyard_manager.unit_of_work import UnitOfWork
from tiltyard_process.metrics import STAGE_SECONDS

log = structlog.get_logger()

_REQUESTS = (SubmissionRequested, ActionRequested, ArenaRequested)
_OF_THE_RATER = (events.Rated, events.RatingWithdrawn, events.TurnsScored)
_KINDS: tuple[type[EventData], ...] = (*_REQUESTS, Configured, *_OF_THE_RATER, *REPORTS)
_SUBJECTS = {kind.TYPE for kind in _KINDS}
_NEED_ALL_LIVE_RECORDS = (
    *_REQUESTS,
    Configured,
    events.StressPassed,
    events.FamilyFriendlyScored,
    events.HealthChanged,
)
CLOCK_TOLERANCE = timedelta(minutes=1)
"""How far a publisher's clock may be ahead of the stream's. Past that, the stream's time is taken."""


class _Unreadable(NamedTuple):
    cause: str


_Decoded = tuple[StoredMessage, Event[EventData] | _Unreadable]


class _RuleFailed(Exception):
    """A rule raised an error that it was not written to raise. It would do so again, and in a replay."""


class Projector:
    def __init__(self, configured: Configured, outbox: Outbox | None) -> None:
        """`configured` applies until an event names another. Without an outbox nothing is announced, as in a replay."""
        self._configured = configured
        self._outbox = outbox

    async def apply(self, connection: AsyncConnection, messages: list[StoredMessage]) -> None:
        """An event that a rule cannot apply costs only itself. Any other error is an outage, and skips nothing."""
        batch = [(message, _decode(message)) for message in messages if message.subject in _SUBJECTS]
        if not batch:
            return
        work = None
        while work is None:
            work = await self._try_batch(connection, batch)
        await work.save(messages[-1].position)
        if self._outbox:
            await self._outbox.add(connection, work.outgoing)
            _observe(work)

    async def _try_batch(self, connection: AsyncConnection, batch: list[_Decoded]) -> UnitOfWork | None:
        """Applies the batch in memory. If a rule fails, its event is marked in `batch`, and the work is thrown away."""
        work = UnitOfWork(connection, self._configured)
        await _prefetch(work, batch)
        for place, (message, event) in enumerate(batch):
            if isinstance(event, _Unreadable):
                _refuse_unreadable(work, message, event.cause)
            elif work.mark_applied(event.id):
                try:
                    await _apply_event(work, message, event)
                except _RuleFailed as failure:
                    batch[place] = message, _Unreadable(str(failure))
                    return None
        return work


@contextmanager
def _running_rules(*, may_refuse: bool = False) -> Iterator[None]:
    """Wraps the calls of rules, and never a query, so that an outage is not taken for a bad event."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if may_refuse and isinstance(error, PermanentError):
            raise
        raise _RuleFailed(f"The manager's rules cannot apply this event ({one_line(error)})") from error


async def _apply_event(work: UnitOfWork, message: StoredMessage, event: Event[EventData]) -> None:
    if isinstance(event.data, Configured):
        work.configured = event.data
    records = await _records_touched_by(work, event.data)
    is_from_the_future = event.time > message.time + CLOCK_TOLERANCE
    step = Step(
        cause=event.id,
        time=message.time if is_from_the_future else event.time,
        installation=work.configured,
        records=records,
        stage_inputs=work.stage_inputs,
        arenas=work.arenas,
    )
    match event.data:
        case Configured():
            pass  # Token limits follow its ceilings when the arenas settle.
        case SubmissionRequested() | ActionRequested() | ArenaRequested() as request:
            await _answer(work, step, request)
        case events.Rated(submission_id=name) as rated if name in records:
            old = records[name].ratings.get(rated.kind)
            old_rivals = old.rivals if old else {}
            deployed = await work.deployed_among([*rated.rating.rivals, *old_rivals])
            with _running_rules():
                ratings.apply_rating(step, records[name], rated, deployed)
        case events.TurnsScored(submission_id=name, unrated=unrated) if name in records:
            deployed = await work.deployed_among([*unrated.rivals])
            with _running_rules():
                ratings.apply_turns(step, records[name], unrated, deployed)
        case events.RatingWithdrawn(submission_id=name) as withdrawn if name in records:
            with _running_rules():
                ratings.withdraw_rating(step, records[name], withdrawn)
        case events.RunEvent(submission_id=name) as report if name in records:
            stage_before = records[name].stage
            with _running_rules():
                apply_report(step, records[name], report)
                if records[name].stage not in (None, stage_before):
                    step.stage_inputs[name] = event.encode().decode()
        case _:
            work.dead_letter(message, "The event is about a submission that does not exist")
    if isinstance(event.data, _NEED_ALL_LIVE_RECORDS):
        with _running_rules():
            arenas.settle(step)
    work.take(step)


async def _answer(
    work: UnitOfWork, step: Step, request: SubmissionRequested | ActionRequested | ArenaRequested
) -> None:
    if work.is_answered(request.request_id):
        return
    with _running_rules():
        digest = fingerprint(request)
    try:
        if isinstance(request, SubmissionRequested):
            submission_id = await _admit(work, step, request)
        else:
            submission_id = _act(step, request)
        work.answer(Answer(request.request_id, digest, submission_id))
    except PermanentError as refusal:
        work.answer(Answer(request.request_id, digest, refusal=str(refusal)))
        if isinstance(request, SubmissionRequested):
            step.announce(SubmissionRejected(request_id=request.request_id, reason=str(refusal)))


def _refuse_unreadable(work: UnitOfWork, message: StoredMessage, cause: str) -> None:
    """Whoever submits over the bus is told why. Any other unreadable message becomes a dead letter."""
    if message.subject != SubmissionRequested.TYPE:
        work.dead_letter(message, cause)
        return
    request_id = request_id_of(message)
    if not work.is_answered(request_id):
        work.answer(Answer(request_id, fingerprint="", refusal=printable(cause)))
        rejected = SubmissionRejected(request_id=request_id, reason=printable(cause))
        work.outgoing.append(
            OutboxMessage.of(new_event(rejected, SOURCE, cause=message.fallback_id, time=message.time))
        )


def _decode(message: StoredMessage) -> Event[EventData] | _Unreadable:
    try:
        return decode(message)
    except PermanentError as error:
        return _Unreadable(str(error))


def _submission_id_of(data: EventData) -> str | None:
    # Asking a model for an attribute that it lacks is slow, and a replay does this for every event.
    return vars(data).get("submission_id")


async def _prefetch(work: UnitOfWork, batch: list[_Decoded]) -> None:
    """Reads what the whole batch needs in a few queries."""
    event_ids, request_ids, submission_ids = set(), set(), set()
    for message, event in batch:
        if isinstance(event, _Unreadable):
            request_ids.add(request_id_of(message))
            continue
        event_ids.add(event.id)
        if isinstance(event.data, _REQUESTS):
            request_ids.add(event.data.request_id)
        if submission_id := _submission_id_of(event.data):
            submission_ids.add(submission_id)
    await work.prefetch(event_ids, request_ids, submission_ids)


async def _records_touched_by(work: UnitOfWork, data: EventData) -> dict[str, SubmissionState]:
    """The records that the event names, and those that they name. Requests and deployments see all live ones."""
    names = [_submission_id_of(data)]
    if isinstance(data, SubmissionRequested):
        names.append(data.replaces)
        if isinstance(data.submission, BlendSubmission):
            names += data.submission.submissions
    elif isinstance(data, Evaluate):
        names.append(data.against)
    elif isinstance(data, RollBack) and data.arena in work.arenas:
        names += work.arenas[data.arena].former_champions
    records = await work.records_named(names)
    if not isinstance(data, _NEED_ALL_LIVE_RECORDS):
        return records
    live = await work.live_records()
    related = [name for record in records.values() for name in (record.replaces, *record.members)]
    # What a waiting replacement or rollback names may have been torn down meanwhile.
    related += [record.replaces for record in live.values()]
    related += [arena.rollback.displaced for arena in work.arenas.values() if arena.rollback]
    return live | await work.records_named(related) | records


async def _admit(work: UnitOfWork, step: Step, request: SubmissionRequested) -> str:
    day = step.time.date()
    submission_id = await _next_id(work, request.submission, day)
    with _running_rules(may_refuse=True):
        admission.admit(step, request, submission_id)
    work.add(step.records[submission_id], ids.slug_of(request.submission, day))
    return submission_id


def _act(step: Step, request: ActionRequested | ArenaRequested) -> str:
    with _running_rules(may_refuse=True):
        if isinstance(request, ActionRequested):
            return actions.act(step, request)
        arenas.set_arena(step, request)
    return ""


async def _next_id(work: UnitOfWork, submission: Submission, day: date) -> str:
    version = await work.count_versions(ids.slug_of(submission, day)) + 1
    # Two long names can share both their cut slug and their digest.
    while await work.records_named([ids.versioned_id(submission, version, day)]):
        version += 1
    return ids.versioned_id(submission, version, day)


def _observe(work: UnitOfWork) -> None:
    """Feeds the metrics and the operator's log."""
    for stage, timing in work.ended_stages:
        STAGE_SECONDS.labels(stage, timing.state).observe(timing.seconds or 0)
    for submission_id, entry in work.log_entries:
        if entry.level != "INFO":
            log.warning(entry.entry, submission_id=submission_id)
    for answer in work.new_answers:
        if answer.refusal:
            log.info("Refused a request", request_id=answer.request_id, reason=answer.refusal)
    for letter in work.dead_letters:
        log.error("Dead letter", subject=letter.subject, sequence=letter.sequence, cause=letter.cause)
