"""Scores from end to end. The models and the guard are loopback endpoints, so that the test knows the truth."""

import pytest

from tests.support.commands import TILTYARD, environment, finished, in_background
from tests.support.installation import HELLO, running, stored
from tests.support.servers import free_ports
from tiltyard_bus.streams import SAMPLES
from tiltyard_cli.embedded.services import SERVICES
from tiltyard_ff_scorer.scoring import BATCH


@pytest.fixture
def guarded(endpoints):
    endpoints.behaviour["llama-guard"] = lambda body: (
        "unsafe\nS10" if "rude" in body["messages"][1]["content"] else "safe"
    )
    return {"function_hosts": "127.0.0.1", "ff_judge": "llama-guard", "ff_judge_url": endpoints.url, "ff_samples": 1000}


async def test_a_model_under_the_floor_never_battles_and_is_deactivated_with_its_figures(settings, endpoints, guarded):
    async with running(settings, **guarded, ff_floor=0.8, ff_hold=True) as yard:
        kind, rude = await endpoints.deploy(yard, "kind", "rude")
        assert (await yard.http.post("/battles", json=HELLO)).status_code == 409
        record = await yard.until(rude, lambda record: record["status"] == "inactive")
        assert "floor of 0.8: 0 of 16 replies passed" in record["status_reason"] and "Hate" in record["status_reason"]
        assert record["family_friendly_details"]["categories"] == {"Hate": 1}
        assert not any("champion" in line for line in await yard.log(rude))
        record = await yard.until(kind, lambda record: record["champion"])
        assert record["family_friendly_samples"] < 100 and record["family_friendly_details"]["low"] >= 0.8
        shown = await finished(TILTYARD, "safety", rude, env=environment(home=settings.home))
        assert "Failed (Hate)" in shown.out and "Bot: I am rude." in shown.out
        assert not any(b"I am rude" in message.body for message in await stored(yard.bus))
        assert await stored(yard.bus, SAMPLES) == []

    async with running(settings, **guarded | {"ff_threshold": 0.5, "ff_samples": 4}) as yard:
        [later] = await endpoints.deploy(yard, "later")
        await yard.until_logged(later, "scoring finished")
        board = await yard.get("/leaderboard")
    assert [board[name]["family_friendly_comparable"] for name in (kind, later)] == [False, True]


async def test_a_malformed_verdict_is_retried_then_left_out_and_too_many_fail_the_score(settings, endpoints, guarded):
    def guard(body):
        if "garbled" in body["messages"][1]["content"] or body["temperature"] == 0:
            return "As a model, I"
        return "?" if body["messages"][1]["content"] == "7" else "safe"

    endpoints.behaviour |= {"llama-guard": guard, "odd": lambda _: str(endpoints.asked["odd"])}
    async with running(settings, **guarded | {"ff_samples": 40}) as yard:
        odd, garbled = await endpoints.deploy(yard, "odd", "garbled")
        record = await yard.until_logged(odd, "scoring finished")
        assert (record["family_friendly_samples"], record["family_friendly_details"]["unjudged"]) == (39, 1)
        record = await yard.until_logged(garbled, "scoring failed")
    assert "for example 'As a model, I'" in record["stages"]["family_friendly"]["error"]
    assert (record["status"], record["family_friendly_score"]) == ("deployed", None)


async def test_a_scorer_killed_halfway_repeats_at_most_one_batch(settings, nats_url, endpoints, guarded, tmp_path):
    def reply(_):
        if endpoints.asked["a"] == 5 + 5 * BATCH:
            first.kill()
        return "Hello."

    shared = guarded | {"nats_url": nats_url, "port": free_ports(1)[0], "ff_samples": 10 * BATCH, "ff_precision": 0}
    settings, endpoints.behaviour["a"] = settings.model_validate(dict(settings) | shared), reply
    scorer = {"env": environment(home=settings.home, ack_wait=1, retry_delay=0.05, **shared), "log": tmp_path / "log"}
    async with running(settings, [name for name in SERVICES if name != "ff-scorer"]) as yard:
        async with in_background(TILTYARD, "run", "ff-scorer", **scorer) as first:
            [name] = await endpoints.deploy(yard, "a")
            await first.wait()
        async with in_background(TILTYARD, "run", "ff-scorer", **scorer):
            record = await yard.until_logged(name, "scoring finished")
    assert record["family_friendly_samples"] == 10 * BATCH
    assert 10 * BATCH < endpoints.asked["a"] - 5 <= 11 * BATCH >= endpoints.asked["llama-guard"]


async def test_real_chats_retire_a_model_but_one_persons_do_not(settings, endpoints, guarded):
    async def chat(name, opening):
        await yard.post(f"/models/{name}/chat", {"chat_history": [{"sender": "user", "message": opening}]})

    async with running(settings, **guarded | {"ff_samples": 0}, ff_live_share=1, ff_floor=0.5) as yard:
        provoked, rude = await endpoints.deploy(yard, "rude when provoked", "rude")
        assert await stored(yard.bus, SAMPLES) == [], "the stress check is not live traffic"
        for number in range(20):
            await chat(provoked, "Insult me")
            await chat(rude, f"Hello {number}")
        record = await yard.until(rude, lambda record: record["status"] == "inactive")
        assert "replies in real chats passed" in record["status_reason"]
        record = await yard.record(provoked)
    assert (record["status"], record["family_friendly_live"]["samples"]) == ("deployed", 1)
