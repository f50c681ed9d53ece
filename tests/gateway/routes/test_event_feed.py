import asyncio
import json
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import pytest

from tests.support import servers
from tests.support.commands import TILTYARD, environment, finished, in_background
from tests.support.events import examples
from tests.support.installation import running
from tests.support.waiting import eventually
from tiltyard import ApiError, Client, events
from tiltyard_clients.credentials import Connection, connection_file_written, reaches_only_gateway
from tiltyard_process.settings import Settings


async def announce(yard, name, reason):
    await yard.bus.emit(events.SubmissionDeactivated(submission_id=name, run=1, reason=reason))


def laptop(yard, tmp_path):
    return environment(home=tmp_path / "laptop", url=yard.connection.url, api_key=yard.connection.api_key)


async def test_the_gateway_and_the_bus_give_the_same_history_in_pages(settings, tmp_path, monkeypatch):
    monkeypatch.setattr("tiltyard_gateway.routes.events.FED", 2)
    async with running(settings, ["gateway"]) as yard:
        for name in ("a_v1", "b_v1"):
            for kind in ("battle.voted", "submission.failed", "submission.deployed", "stage.started"):
                await yard.bus.emit(examples(name, "c_v1", settings)[kind])
        options = "--submission", "a_v1", "--type", "battle.*,submission.*", "--until", datetime.now(UTC).isoformat()
        printed = []
        for env in (laptop(yard, tmp_path), environment(home=settings.home)):
            result = await finished(TILTYARD, "events", "tail", *options, env=env)
            assert result.status == 0, result.err
            printed.append([json.loads(line) | {"exportsize": None} for line in result.out.splitlines()])
    assert printed[0] == printed[1]
    assert [event["type"] for event in printed[0]] == ["submission.failed", "submission.deployed", "battle.voted"]


async def test_a_tail_follows_through_a_restart_and_prints_each_event_once(settings, tmp_path):
    [port] = servers.free_ports(1)
    log = tmp_path / "tail"
    async with AsyncExitStack() as tailing:
        async with running(settings, ["gateway"], port=port) as yard:
            await announce(yard, "a_v1", "earlier")
            command = TILTYARD, "events", "tail", "--since", "1h"
            await tailing.enter_async_context(in_background(*command, env=laptop(yard, tmp_path), log=log))
            await eventually(lambda: "earlier" in log.read_text())
        async with running(settings, ["gateway"], port=port) as yard:
            await announce(yard, "a_v1", "later")
            await eventually(lambda: "later" in log.read_text())
    assert [json.loads(line)["data"]["reason"] for line in log.read_text().splitlines()] == ["earlier", "later"]


async def test_the_feed_begins_now_and_refuses_other_keys_and_bad_positions(settings):
    async with running(settings, ["gateway"]) as yard:
        await announce(yard, "a_v1", "earlier")
        page = await yard.get("/events/feed")
        assert page["events"] == [] and page["caught_up"] and not page["finished"]
        await announce(yard, "a_v1", "later")
        [event] = (await yard.get("/events/feed", params={"after": page["next"]}))["events"]
        assert event["data"]["reason"] == "later"
        for params, status in (({"after": "99.0"}, 409), ({"after": "1"}, 422), ({"since": "2026-01-01T00:00"}, 422)):
            assert (await yard.http.get("/events/feed", params=params)).status_code == status
        key = (await yard.post("/keys", {"name": "ann"}))["key"]
        with Client(yard.connection.url, key) as client, pytest.raises(ApiError, match="role admin"):
            await asyncio.to_thread(list, client.follow_events())


def test_the_bus_is_used_where_it_is_that_gateways(tmp_path):
    def through_gateway(**given):
        return reaches_only_gateway(Settings(home=tmp_path, **given))

    assert through_gateway(url="http://far", api_key="k") and not through_gateway()
    assert not through_gateway(url="http://far", api_key="k", nats_url="nats://far")
    local = Connection(url="http://near", api_key="k", nats_url="nats://near")
    with connection_file_written(Settings(home=tmp_path), local):
        assert through_gateway(url="http://far", api_key="k")
        assert not through_gateway(url="http://near/", api_key="k") and not through_gateway(url="http://far")
