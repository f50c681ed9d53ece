"""The manager and the gateway on real servers. The tests play the workers' part."""

import json

import pytest

from tests.support.installation import CONTROL, bodies, running, stored
from tests.support.manager import PIPELINE, play_workers
from tests.support.waiting import eventually
from tiltyard_bus.ended_runs import EndedRuns
from tiltyard_bus.streams import DEAD_LETTERS
from tiltyard_cli.embedded.host import run_services


async def test_a_submission_goes_from_request_to_teardown_and_survives_a_restart(on_each_database):
    async with running(on_each_database, CONTROL) as yard:
        name = await yard.submit("Team/Model")
        assert [name, await yard.submit("team/model")] == ["team-model_v1", "team-model_v2"]
        await play_workers(yard, name)
        before = await yard.act(name, "deactivate")
    async with running(on_each_database, CONTROL, teardown_after=0) as yard:
        [torndown] = await yard.until_events("submission.torndown")
        after = await yard.record(name)
        assert await (await EndedRuns.open(yard.bus)).has_ended(PIPELINE[3][0](**torndown, rounds=[]))
        assert await yard.get("/models/") == {name: "torndown", "team-model_v2": "pending"}
    assert after["logs"][:-1] == before["logs"]
    assert after["timestamp"] == before["timestamp"]


async def test_every_event_delivered_twice_leaves_the_same_state(on_each_database):
    async with running(on_each_database, CONTROL) as yard:
        name = await yard.submit("a/b")
        await play_workers(yard, name)
        await yard.act(name, "redeploy")
        await play_workers(yard, name, run=2)
        await yard.until_events("submission.deployed", 2)
        before, history = await yard.record(name), await stored(yard.bus)
        for message in history:
            await yard.bus.jetstream.publish(message.subject, message.body)
        last = await yard.submit("the/end")  # The manager reads in order, so it has seen all the repeats.
        await eventually(lambda: accepted(yard, last))
        assert await yard.record(name) == before
        assert list(await yard.get("/models/")) == [name, last]
        assert len(await stored(yard.bus)) == 2 * len(history) + 2


async def accepted(yard, name):
    return [event for event in await yard.events("submission.accepted") if event["submission_id"] == name]


async def test_two_managers_count_each_event_once(on_each_database, nats_url):
    settings = on_each_database.model_validate(dict(on_each_database) | {"nats_url": nats_url})
    async with running(settings, CONTROL) as yard, run_services(settings, ["deployment-manager"]):
        names = [await yard.submit("a/b") for _ in range(10)]
        await yard.until_events("submission.accepted", 10)
        assert names == [f"a-b_v{version}" for version in range(1, 11)]
        assert [event["submission_id"] for event in await yard.events("submission.accepted")] == names


@pytest.mark.parametrize(
    "body",
    [
        {"model_repo": "a/b", "request_id": "mine"},
        {
            "specversion": "1.0",
            "id": "mine",
            "type": "submission.requested",
            "source": "x",
            "data": {"model_repo": "a/b"},
        },
        {"request_id": "mine", "submission": {"model_repo": "a/b"}},
    ],
)
async def test_a_request_on_the_bus_is_answered_once_under_its_id(settings, body):
    async with running(settings, CONTROL) as yard:
        for encoding in ("utf-8-sig", "utf-8"):
            await yard.bus.nats.publish("submission.requested", json.dumps(body).encode(encoding))
        await yard.bus.nats.publish("submission.requested", b'{"model_repo": "c/d"}')
        first, second = await yard.until_events("submission.accepted", 2)
    assert (first["request_id"], first["submission_id"], second["submission_id"]) == ("mine", "a-b_v1", "c-d_v1")


async def test_each_bad_request_on_the_bus_gets_one_clear_error_and_the_next_goes_through(on_each_database):
    bad = {
        b"\x80 not json": "The message is not JSON (it is not valid UTF-8 text)",
        b"model_repo: a/b": "The message is not JSON (Expecting value: line 1, column 1)",
        b'{"model_repo": "a/b", "generation_params": {"best_of": 99}}': "less than or equal to 16, not 99",
        b'{"model_repo": "a/b", "generation_params": {"max_output_tokens": 9999}}': "TILTYARD_MAX_OUTPUT_TOKENS",
        b'{"modelrepo": "a/b", "request_id": "mine"}': "did you mean 'model_repo'?",
        b'{"model_repo": "a/b", "model_name": "\\u0000", "request_id": "\\u0000"}': "request_id",
    }
    async with running(on_each_database, CONTROL) as yard:
        for body in bad:
            await yard.bus.jetstream.publish("submission.requested", body)
        await yard.bus.jetstream.publish("stress.passed", b"junk")
        await yard.bus.jetstream.publish("score.from_a_later_version", b"{}")
        name = await yard.submit("a/b")
        await yard.until_events("submission.accepted")
        rejected = await yard.events("submission.rejected")
        [letter] = await bodies(yard.bus, "dead.deployment-manager", DEAD_LETTERS)
    assert name == "a-b_v1"
    assert all(expected in event["reason"] for event, expected in zip(rejected, bad.values(), strict=True)), rejected
    assert (rejected[4]["request_id"], letter["subject"]) == ("mine", "stress.passed")


async def test_a_replacement_deactivates_the_old_submission_only_once_it_is_deployed(settings):
    async with running(settings, CONTROL) as yard:
        await play_workers(yard, old := await yard.submit("a/b"))
        new = (await yard.post("/models/submit", {"model_repo": "a/b"}, params={"replaces": old}))["submission_id"]
        assert (await yard.record(old))["status"] == "deployed"
        await play_workers(yard, new)
        record = await yard.record(old)
    assert (record["status"], record["status_reason"]) == ("inactive", f"Replaced by {new}.")
