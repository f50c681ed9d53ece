import os
import sys

import pytest
from prometheus_client import REGISTRY, generate_latest
from pydantic import SecretStr
from structlog.testing import capture_logs

from tests.support import servers
from tests.support.commands import ROOT, in_background
from tests.support.installation import WITH_FUNCTIONS, running, stored
from tests.support.waiting import eventually
from tests.support.webhooks import HANG, SECRET, loopback_receiver, webhook_settings
from tiltyard import events
from tiltyard_bus.streams import LIFE_CYCLE, Stream
from tiltyard_cli.embedded.host import run_services
from tiltyard_cli.operations.doctor import _run_check

RUN = {"submission_id": "a_v1", "run": 1}


@pytest.fixture
async def receiver():
    async with loopback_receiver() as started:
        yield started


@pytest.fixture
def on_bus(settings, nats_url):
    return settings.model_copy(update={"nats_url": SecretStr(nats_url), "retry_delay": 0.01})


def notifier(settings, *urls, **changes):
    return run_services(settings.model_copy(update=webhook_settings(*urls) | changes), ["notifier"])


async def retire(bus, *reasons):
    for reason in reasons:
        await bus.emit(events.SubmissionDeactivated(**RUN, reason=reason))


async def reasons(receiver, count):
    """Without repeats, which a receiver drops."""

    def distinct():
        return list({payload["id"]: payload["data"]["reason"] for payload in receiver.payloads()}.values())

    await eventually(lambda: len(distinct()) >= count)
    return distinct()


def posts(outcome):
    return REGISTRY.get_sample_value("tiltyard_webhook_posts_total", {"webhook": "1", "outcome": outcome}) or 0


async def test_a_deployment_a_failure_and_a_retirement_arrive_signed(settings, endpoints, receiver):
    changes = receiver.settings | {"function_hosts": "127.0.0.1", "teardown_after": 0}
    async with running(settings, [*WITH_FUNCTIONS, "notifier"], **changes) as yard:
        [good] = await endpoints.deploy(yard, "good")
        endpoints.behaviour["bad"] = ""
        bad = (await yard.post("/models/submit_function", {"url": endpoints.url, "model": "bad"}))["submission_id"]
        await yard.settled(bad, "failed")
        await yard.act(good, "deactivate")
        for kind, name in (("deployed", good), ("failed", bad), ("deactivated", good)):
            [payload] = await receiver.until(f"submission.{kind}")
            assert (payload["data"]["submission_id"], payload["data"]["arena"]) == (name, "main")
            assert name in payload["text"]
    assert all(post.is_signed and post.headers["webhook-id"] == post.payload["id"] for post in receiver.attempts)


async def test_titles_are_announced_safely_and_other_or_bad_events_are_not(on_bus, bus, receiver):
    async with notifier(on_bus, receiver.url):
        await bus.emit(events.SubmissionTorndown(**RUN, reason="No."))
        await bus.publish_raw("submission.failed", b"{", "broken")
        await bus.emit(events.SubmissionProposed(**RUN, arena="shop", champion="b_v1", reason="<!channel> *wins*."))
        promotion = events.SubmissionPromoted(**RUN, arena="shop", previous="b_v1", reason="Yes.")
        odd = events.new_event(promotion, "test").model_copy(update={"id": "é.1"})
        await bus.publish_raw(odd.type, odd.encode(), odd.id)
        proposed, promoted = await receiver.until(count=2)
    assert "&lt;!channel&gt;" in proposed["text"] and proposed["text"].endswith("tiltyard promote a_v1")
    assert proposed["data"]["reason"] == "<!channel> *wins*." and proposed["mrkdwn"] is False
    assert promoted["text"] == "a_v1 is now the champion of the arena shop, in place of b_v1. Yes."
    assert "." not in promoted["id"] and receiver.accepted[1].is_signed


async def test_a_restart_loses_nothing_and_a_new_url_gets_no_history(on_bus, bus, receiver):
    await retire(bus, "history")
    async with notifier(on_bus, receiver.url):
        receiver.answer = lambda payload: HANG if payload["data"]["reason"] == "under way" else 200
        await retire(bus, "delivered", "under way")
        await eventually(lambda: len(receiver.attempts) == 2)
    await retire(bus, "while stopped")
    receiver.answer = 200
    async with loopback_receiver() as added, notifier(on_bus, added.url, receiver.url):
        await retire(bus, "new")
        assert await reasons(receiver, 4) == ["delivered", "under way", "while stopped", "new"]
        assert await reasons(added, 1) == ["new"]
    assert len(receiver.accepted) == 4 and receiver.attempts[1].body == receiver.attempts[2].body


@pytest.mark.parametrize(("answer", "cause"), [(HANG, "did not answer"), (500, "answered 500"), (307, "redirects")])
async def test_a_failing_receiver_delays_no_other_and_catches_up(on_bus, bus, receiver, answer, cause):
    receiver.answer = answer
    with capture_logs() as logs:
        async with loopback_receiver() as healthy, notifier(on_bus, receiver.url, healthy.url, webhook_timeout=1):
            await retire(bus, "1", "2", "3")
            assert await reasons(healthy, 3) == ["1", "2", "3"]
            await eventually(lambda: len(receiver.attempts) >= 2)
            finding = await _run_check("webhooks", on_bus)
            assert finding.state == "failed" and cause in finding.detail and finding.detail.startswith("Webhook 1 ")
            assert REGISTRY.get_sample_value("tiltyard_webhook_delay_seconds", {"webhook": "1"}) > 0
            consumers = await bus.jetstream.consumers_info(LIFE_CYCLE.name)
            receiver.answer = 200
            assert await reasons(receiver, 3) == ["1", "2", "3"]
            assert (await _run_check("webhooks", on_bus)).state == "ok"
    cursors = await stored(bus, Stream("KV_tiltyard_webhooks", ()))
    assert any(cause in entry.get("error", "") for entry in logs)
    assert "secret-path" not in f"{logs} {finding} {consumers} {cursors} {generate_latest()}"


async def test_a_refused_event_lets_the_others_pass_and_still_arrives_after_a_restart(on_bus, bus, receiver):
    receiver.answer = lambda payload: 400 if payload["data"]["reason"] == "disliked" else 200
    async with notifier(on_bus, receiver.url, attempts=2):
        await retire(bus, "disliked", "next")
        assert await reasons(receiver, 1) == ["next"]
    receiver.answer = 200
    async with notifier(on_bus, receiver.url, attempts=2):
        assert await reasons(receiver, 2) == ["next", "disliked"]


async def test_an_event_expires_after_the_retention(on_bus, bus, receiver):
    receiver.answer = 503
    before = posts("expired")
    async with notifier(on_bus, receiver.url, webhook_retention=0.1):
        await retire(bus, "old")
        await retire(bus, "also old")
        await eventually(lambda: posts("expired") == before + 2)
    receiver.answer = 200
    async with notifier(on_bus, receiver.url):
        await retire(bus, "new")
        await eventually(lambda: "new" in [payload["data"]["reason"] for payload in receiver.payloads()])
    assert "old" not in await reasons(receiver, 1)


async def test_a_stream_that_was_lost_is_followed_from_its_start(on_bus, bus, receiver):
    await retire(bus, "history", "more history")
    async with notifier(on_bus, receiver.url):
        config = (await bus.jetstream.stream_info(LIFE_CYCLE.name)).config
        await bus.jetstream.delete_stream(LIFE_CYCLE.name)
        await bus.jetstream.add_stream(config)
        await retire(bus, "new")
        assert await reasons(receiver, 1) == ["new"]


async def test_without_a_url_nothing_is_read_or_stored(on_bus, bus, receiver):
    async with run_services(on_bus, ["notifier"]):
        assert await bus.jetstream.consumers_info(LIFE_CYCLE.name) == []
        assert not [info for info in await bus.jetstream.streams_info() if "webhooks" in info.config.name]
        assert (await _run_check("webhooks", on_bus)).detail == "None is set."
        finding = await _run_check("webhooks", on_bus.model_copy(update=receiver.settings))
        assert finding.state == "note" and "tiltyard run notifier" in finding.detail


async def test_the_example_receiver_starts_late_and_takes_only_genuine_posts(on_bus, bus, tmp_path):
    example = ROOT / "examples" / "webhook_receiver.py"
    documented = (ROOT / "docs" / "webhooks.md").read_text().split("```python\n")[1].split("```")[0]
    assert all(line in example.read_text() for line in documented.splitlines())
    [port] = servers.free_ports(1)
    url, log = f"http://127.0.0.1:{port}/", tmp_path / "log"
    before = posts("failed")
    async with notifier(on_bus, url):
        await retire(bus, "Beaten.")
        await eventually(lambda: posts("failed") > before)
    async with in_background(
        sys.executable, example, port, env=os.environ | {"TILTYARD_WEBHOOK_SECRET": SECRET}, log=log
    ):
        async with notifier(on_bus, url, webhook_secret=SecretStr("whsec_" + "another1" * 4)):
            await eventually(lambda: '" 401' in log.read_text())
        assert "Beaten." not in log.read_text()
        async with notifier(on_bus, url):
            await eventually(lambda: "a_v1 is retired from the arena main. Beaten." in log.read_text())
