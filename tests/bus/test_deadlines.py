"""No handler runs for ever."""

import asyncio

import pytest

from tests.support.installation import bodies
from tests.support.waiting import eventually
from tests.support.workers import Handler, deployed, settled, worker
from tiltyard.errors import TransientError
from tiltyard.events import RunEvent, SubmissionDeployed
from tiltyard.states import Stage
from tiltyard_bus import Reaction
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.request_reply import Question
from tiltyard_process.tasks import cancel_and_wait
from tiltyard_service import Context


async def test_a_handler_that_never_ends_is_cancelled_and_its_stage_fails_with_the_settings_name(bus, settings):
    handler = Handler(blocked=True)
    context = Context(settings.model_copy(update={"job_timeout": 0.1, "attempts": 2}), bus)
    reacting = asyncio.create_task(context.react(Reaction(SubmissionDeployed, Stage.STRESS, handler)))
    await bus.emit(deployed())
    try:
        [failed] = await eventually(lambda: bodies(bus, "stage.failed"), timeout=20)
    finally:
        await cancel_and_wait(reacting)
    assert handler.cancelled == 2
    assert "took over 0.1 s, which is the limit in TILTYARD_JOB_TIMEOUT" in failed["data"]["reason"]


async def test_a_clean_up_that_never_ends_is_cancelled_and_tried_again(bus, nats_url, monkeypatch):
    monkeypatch.setattr("tiltyard_bus.attempts.ABANDON_SECONDS", 0.05)
    clean_ups = []

    async def hang_once(data):
        clean_ups.append(data)
        if len(clean_ups) == 1:
            await asyncio.Event().wait()

    await (await EndedRuns.open(bus)).mark("a_v1", 1)
    async with worker(nats_url, Handler(), abandon=hang_once):
        await bus.emit(deployed())
        await settled(bus)
    assert len(clean_ups) == 2


async def test_a_query_that_is_never_answered_holds_up_no_later_one(bus):
    async def answer(query):
        if query.submission_id == "hangs":
            await asyncio.Event().wait()
        return query.submission_id

    impatient, patient = (Question("test", "worker", RunEvent, str, patience) for patience in (0.2, 20))
    await impatient.serve(bus, answer)
    with pytest.raises(TransientError):
        await impatient.ask(bus, deployed("hangs"))
    assert await patient.ask(bus, deployed("next")) == "next"
