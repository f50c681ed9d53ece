"""The runner against a real server: one test for each way in which FastStream and JetStream lose or repeat work."""

import asyncio
import json
from contextlib import suppress

import pytest
from nats.js import JetStreamContext
from nats.js.errors import APIError, ServiceUnavailableError

from tests.support.installation import bodies, stored
from tests.support.waiting import eventually
from tests.support.workers import DURABLE, Handler, deployed, settled, worker
from tiltyard.errors import PermanentError, TransientError
from tiltyard.events import ServiceReady, SubmissionDeployed, new_event
from tiltyard.states import Stage
from tiltyard_bus import Bus, Job, Reaction
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.streams import DEAD_LETTERS, LIFE_CYCLE
from tiltyard_process.tasks import CLEAN_UP_SECONDS


async def test_an_exception_is_retried_with_growing_delays_and_one_plain_line_each(bus, nats_url):
    handler = Handler(TransientError("The hub timed out"), KeyError("bug"))
    async with worker(nats_url, handler):
        await bus.emit(deployed())
        info = await settled(bus)
    assert len(await bodies(bus, "stress.passed")) == len(await bodies(bus, "stage.started")) == 1
    assert [line["data"]["message"] for line in await bodies(bus, "stage.progress")] == [
        "The hub timed out. Retrying in 0.02 s (attempt 2 of 3).",
        "KeyError: 'bug'. Retrying in 0.04 s (attempt 3 of 3).",
    ]
    assert (info.config.ack_wait, info.config.backoff) == (30, None), "the delays must not overwrite ack_wait"


async def test_a_retry_waits_for_its_delay_and_holds_up_no_other_work(bus, nats_url):
    handler = Handler(TransientError("later"))
    async with worker(nats_url, handler, delay=200):
        await bus.emit(deployed("first"))
        await bus.emit(deployed("second"))
        await eventually(lambda: bodies(bus, "stress.passed"))
    assert [call.submission_id for call in handler.calls] == ["first", "second"]


async def test_a_retry_waits_as_long_as_the_other_side_has_asked(bus, nats_url):
    async with worker(nats_url, Handler(TransientError("Too many requests", retry_after=200))):
        await bus.emit(deployed())
        [line] = await eventually(lambda: bodies(bus, "stage.progress"))
    assert line["data"]["message"] == "Too many requests. Retrying in 200 s (attempt 2 of 3)."


async def test_a_permanent_failure_ends_the_stage_at_once(bus, nats_url):
    handler, abandoned = Handler(PermanentError("No such model.")), asyncio.Queue()
    async with worker(nats_url, handler, abandon=abandoned.put):
        await bus.emit(deployed())
        await settled(bus)
    [failed] = await bodies(bus, "stage.failed")
    assert (failed["data"]["reason"], len(handler.calls), abandoned.qsize()) == ("No such model.", 1, 1)
    assert await stored(bus, DEAD_LETTERS) == []


async def test_work_that_keeps_failing_is_dead_lettered_with_its_cause(bus, nats_url):
    handler = Handler(*[TransientError("S3 is down")] * 9)
    async with worker(nats_url, handler):
        await bus.emit(deployed())
        await settled(bus)
    [letter] = await bodies(bus, "dead.worker", DEAD_LETTERS)
    [failed] = await bodies(bus, "stage.failed")
    assert len(handler.calls) == 3
    assert letter["cause"] == failed["data"]["reason"]
    assert "S3 is down. Gave up after 3 attempts" in letter["cause"]
    assert (await bus.jetstream.get_msg(letter["stream"], letter["sequence"])).subject == "submission.deployed"


@pytest.mark.parametrize("body", [b"\xff\xfe not json", b"", b"[1]", b'{"data": {"run": "x"}}'])
async def test_an_invalid_message_is_dead_lettered_once_and_the_next_is_handled(bus, nats_url, body):
    handler = Handler()
    async with worker(nats_url, handler):
        await bus.jetstream.publish("submission.deployed", body, headers={"content-type": "application/json"})
        await bus.emit(deployed())
        info = await settled(bus)
    assert (len(await stored(bus, DEAD_LETTERS)), len(handler.calls), info.delivered.consumer_seq) == (1, 1, 2)


async def test_long_jobs_are_delivered_once_and_none_is_prefetched_without_a_heartbeat(bus, nats_url):
    handler = Handler(blocked=True)
    beats = await bus.nats.subscribe("$JS.ACK.>")
    async with worker(nats_url, handler, ack_wait=1, slots=2):
        for name in "abc":
            await bus.emit(deployed(name))
        await eventually(lambda: beats.pending_msgs >= 2 * 8)  # Twice the time after which work is redelivered.
        waiting = await bus.jetstream.consumer_info(LIFE_CYCLE.name, DURABLE)
        assert (len(handler.calls), waiting.num_ack_pending, waiting.num_pending) == (2, 2, 1)
        handler.go.set()
        assert (await settled(bus)).delivered.consumer_seq == 3


async def test_shutdown_hands_work_back_without_using_up_an_attempt(bus, nats_url):
    handler = Handler(blocked=True)
    await bus.emit(deployed())
    for turn in (1, 2, 3):
        async with worker(nats_url, handler, attempts=1, ack_wait=600):
            await eventually(lambda turn=turn: len(handler.calls) == turn, timeout=20)
    handler.go.set()
    async with worker(nats_url, handler, attempts=1, ack_wait=600):
        await settled(bus)
    assert (handler.cancelled, len(await bodies(bus, "stress.passed"))) == (3, 1)


async def test_a_message_that_arrives_with_the_shutdown_is_handed_back_at_once(bus, nats_url, monkeypatch):
    handler, arrived, fetch = Handler(blocked=True), asyncio.Event(), JetStreamContext.PullSubscription.fetch

    async def swallow_the_cancellation(subscription, **options):
        messages = await fetch(subscription, **options)
        arrived.set()
        with suppress(asyncio.CancelledError):  # As `asyncio.wait_for` does before Python 3.12, once it has a result.
            await asyncio.Event().wait()
        return messages

    await bus.emit(deployed())
    with monkeypatch.context() as racing:
        racing.setattr(JetStreamContext.PullSubscription, "fetch", swallow_the_cancellation)
        async with asyncio.timeout(CLEAN_UP_SECONDS), worker(nats_url, handler, ack_wait=600):
            await arrived.wait()
    handler.go.set()
    async with worker(nats_url, handler, ack_wait=600):
        await settled(bus)
    assert len(await bodies(bus, "stress.passed")) == 1


async def test_a_shutdown_just_before_the_handler_begins_is_not_taken_for_a_death(bus, nats_url, monkeypatch):
    recorded, record = asyncio.Event(), Job.record

    async def await_the_answer_for_ever(job, **changes):
        await record(job, **changes)
        if not recorded.is_set():
            recorded.set()
            await asyncio.Event().wait()

    monkeypatch.setattr(Job, "record", await_the_answer_for_ever)
    await bus.emit(deployed())
    async with worker(nats_url, Handler(), attempts=1):
        await recorded.wait()
    async with worker(nats_url, Handler(), attempts=1):
        await settled(bus)
    assert (await bodies(bus, "stage.failed"), len(await bodies(bus, "stress.passed"))) == ([], 1)


async def test_a_worker_that_dies_counts_as_a_failure_and_its_progress_is_kept(bus, nats_url):
    seen = []

    async def handler(data, job):
        seen.append(job.saved)
        if not job.saved:
            await job.save(shard=3)
            await doomed.nats.close()  # As after SIGKILL: no nak, and no more heartbeats.
            await asyncio.Event().wait()

    async with worker(nats_url, handler, ack_wait=1) as doomed:
        await bus.emit(deployed())
        await eventually(lambda: doomed.nats.is_closed)
    async with worker(nats_url, handler, ack_wait=1):
        await settled(bus)
    [line] = await bodies(bus, "stage.progress")
    assert seen == [{}, {"shard": 3}]
    assert "The worker died" in line["data"]["message"]


async def test_an_event_repeated_after_the_servers_window_is_worked_on_once(bus, nats_url):
    handler, event = Handler(blocked=True), new_event(deployed(), "test")
    async with worker(nats_url, handler, slots=2):
        for _ in range(2):
            await bus.jetstream.publish(event.type, event.encode())
        await eventually(lambda: handler.calls)
        handler.go.set()
        await bus.jetstream.publish(event.type, event.encode())
        await settled(bus)
    assert len(handler.calls) == 1


async def test_the_end_of_a_run_cancels_its_work_and_no_other(bus, nats_url):
    handler, abandoned = Handler(blocked=True), asyncio.Queue()
    async with worker(nats_url, handler, slots=2, abandon=abandoned.put):
        await bus.emit(deployed(run=1))
        await bus.emit(deployed(run=2))
        await eventually(lambda: len(handler.calls) == 2)
        await (await EndedRuns.open(bus)).mark("a_v1", 1)
        assert (await abandoned.get()).run == 1
        handler.go.set()
        await bus.emit(deployed(run=1))
        await settled(bus)
    assert [body["data"]["run"] for body in await bodies(bus, "stress.passed")] == [2]
    assert (len(handler.calls), handler.cancelled, abandoned.qsize()) == (2, 1, 1)


async def test_work_that_breaks_because_its_run_has_ended_reports_no_failure(bus, nats_url):
    async def handler(data, job):
        await (await EndedRuns.open(bus)).mark(data.submission_id, data.run)
        raise PermanentError("Its engine is gone.")

    abandoned = asyncio.Queue()
    async with worker(nats_url, handler, abandon=abandoned.put):
        await bus.emit(deployed())
        await settled(bus)
    assert (await bodies(bus, "stage.failed"), abandoned.qsize()) == ([], 1)


async def test_each_reaction_gets_only_its_own_subject(bus, nats_url):
    first, second = Handler(), Handler()
    async with worker(nats_url, first, Reaction(ServiceReady, Stage.STRESS, second)):
        await bus.emit(ServiceReady(submission_id="b", run=1, name="b", device="cpu"))
        await bus.emit(deployed())
        await eventually(lambda: first.calls and second.calls)
    assert [type(call) for call in first.calls + second.calls] == [SubmissionDeployed, ServiceReady]
    assert await stored(bus, DEAD_LETTERS) == []


async def test_a_changed_setting_reaches_an_existing_consumer(bus, nats_url):
    for ack_wait in (30, 7):
        async with worker(nats_url, Handler(), ack_wait=ack_wait):
            assert (await settled(bus)).config.ack_wait == ack_wait


async def test_a_deleted_consumer_comes_back_and_repeats_no_finished_work(bus, nats_url):
    handler = Handler()
    async with worker(nats_url, handler, ack_wait=1):
        await bus.emit(deployed("before"))
        await settled(bus)
        await bus.jetstream.delete_consumer(LIFE_CYCLE.name, DURABLE)
        await bus.emit(deployed("after"))
        await eventually(lambda: len(handler.calls) > 1, timeout=30)
    assert [call.submission_id for call in handler.calls] == ["before", "after"]


async def test_starting_leaves_the_operators_stream_settings_alone(bus, nats_url):
    config = (await bus.jetstream.stream_info(LIFE_CYCLE.name)).config
    await bus.jetstream.update_stream(config, max_age=86400, duplicate_window=600)
    async with worker(nats_url, Handler()):
        config = (await bus.jetstream.stream_info(LIFE_CYCLE.name)).config
    assert (config.max_age, config.duplicate_window) == (86400, 600)


async def test_a_worker_outlasts_more_failed_reconnects_than_the_default_allows(nats_server):
    handler = Handler()
    first_life = nats_server.running()
    await first_life.__aenter__()
    async with worker(nats_server.url, handler) as bus:
        bus.nats.options["reconnect_time_wait"] = 0.01
        await first_life.__aexit__(None, None, None)
        await eventually(lambda: any(server.reconnects > 70 for server in bus.nats._server_pool))
        with pytest.raises(TransientError, match="NATS is not answering"):
            await bus.emit(deployed())
        async with nats_server.running():
            await eventually(lambda: bus.nats.is_connected)
            await bus.emit(deployed())
            assert await eventually(lambda: handler.calls, timeout=30)


@pytest.mark.parametrize("error", [ServiceUnavailableError, APIError])
async def test_a_worker_neither_spins_nor_gives_up_while_its_pulls_fail(bus, nats_url, monkeypatch, error):
    handler, pulls = Handler(), []

    async def fail(subscription, *arguments, **options):
        pulls.append(subscription)
        raise error

    with monkeypatch.context() as election:
        election.setattr(JetStreamContext.PullSubscription, "fetch", fail)
        async with worker(nats_url, handler):
            await eventually(lambda: pulls)
            for _ in range(500):
                await asyncio.sleep(0)
            assert len(pulls) < 100
            election.undo()
            await bus.emit(deployed())
            assert await eventually(lambda: handler.calls)


async def test_a_publish_is_acknowledged_and_its_repeat_is_dropped(bus):
    for _ in range(2):
        await bus.emit(deployed(), cause="same")
    [message] = await stored(bus)
    body = json.loads(message.body)
    assert message.headers["Nats-Msg-Id"] == body["id"]
    assert set(body) == {"specversion", "id", "type", "source", "time", "subject", "data"}
    assert (body["type"], body["subject"]) == (message.subject, "a_v1")
    await bus.jetstream.delete_stream(LIFE_CYCLE.name)
    with pytest.raises(TransientError):
        await bus.emit(deployed())


async def test_a_wrong_token_is_named_and_not_shown(nats_url):
    with pytest.raises(TransientError, match=r"Authorization Violation.*TILTYARD_NATS_URL") as caught:
        async with Bus.connect(nats_url.replace("token", "s3cret"), "test", patience=0.5):
            pass
    assert "s3cret" not in str(caught.value)


async def test_a_cause_that_would_not_fit_in_an_event_is_cut_short(bus, nats_url):
    vast = TransientError("x" * 2**21)
    async with worker(nats_url, Handler(vast, vast), attempts=2):
        await bus.emit(deployed())
        await settled(bus)
    [failed] = await bodies(bus, "stage.failed")
    assert failed["data"]["reason"] == "x" * 7500 + ". Gave up after 2 attempts: redeploy to try again."
