"""All the services together, on tiny real models, through histories that go wrong."""

import asyncio
import re

from tests.support import tiny
from tests.support.installation import HELLO, predictors, running, stored
from tests.support.servers import free_ports
from tests.support.waiting import eventually
from tiltyard_bus.protocols.service_registry import open_services
from tiltyard_bus.streams import DEAD_LETTERS
from tiltyard_cli.embedded.host import run_services
from tiltyard_cli.embedded.services import SERVICES


def warnings(record):
    return [line["entry"] for line in record["logs"] if line["level"] != "INFO"]


async def test_refusals_are_not_retried_and_a_download_that_times_out_once_is(settings, hub, tiny_model):
    hub.push("team/gated", tiny_model, "gated")
    commit = hub.push("team/model", tiny_model)
    hub.faults["model.safetensors"] = ["stall"]
    async with running(settings, hub_timeout=2) as yard:
        missing, gated, good = [await yard.submit(f"team/{name}") for name in ("missing", "gated", "model")]
        for name, reason in [(missing, "The hub has no repository team/missing"), (gated, "team/gated is gated")]:
            record = await yard.settled(name, "failed")
            assert record["status_reason"].startswith(reason) and "HF_TOKEN" in record["status_reason"]
            assert len(warnings(record)) == 1
        record = await yard.settled(good)
        assert warnings(record) == ["The download of model.safetensors timed out. Retrying in 0.05 s (attempt 2 of 5)."]
        assert (record["commit"], record["model_architecture"]) == (commit, "LlamaForCausalLM")
        for name in (missing, gated, good):
            mentioned = set(re.findall(r"team.(missing|gated|model)", " ".join(await yard.log(name))))
            assert mentioned == {name.removeprefix("team-").removesuffix("_v1")}, "a line leaked from another log"
        assert await stored(yard.bus, DEAD_LETTERS) == []
    assert hub.requests.count("/api/models/team/missing") == 1
    assert list(settings.staging.iterdir()) == []


async def test_every_stress_request_times_out(settings, tiny_model):
    async with running(settings, stress_timeout=0.02) as yard:
        name = await yard.submit(tiny_model, generation_params={"stopping_words": [], "max_output_tokens": 500})
        record = await yard.settled(name, "failed")
        await yard.until_events("service.removed")
        assert predictors() == []
    assert [line.partition(":")[0] for line in warnings(record)[:-1]] == [f"Round {n} did not pass" for n in (1, 2, 3)]
    reason = record["status_reason"]
    assert "5 of 5 requests failed; requests 1, 2, 3, 4, 5: The model timed out: no reply within 0.02 s" in reason
    assert "The predictor's last log lines:" in reason and "was given up by the caller" in reason


async def test_every_request_succeeds_but_the_70th_percentile_is_too_high(settings, tiny_model):
    async with running(settings, stress_p70_limit=0.001) as yard:
        record = await yard.settled(await yard.submit(tiny_model), "failed")
    assert re.search(r"70th percentile of latency is \d+\.\d\d s, over the limit of 0.001 s", record["status_reason"])
    assert sum("5 requests, 0 failed" in line for line in warnings(record)) == 3


async def test_a_predictor_is_restarted_until_it_has_died_too_often(settings, tiny_model, tmp_path):
    async def seeded_replies(name):
        replies = [await yard.post(f"/models/{name}/chat", HELLO | {"seed": seed}) for seed in range(5)]
        return [reply["model_output"] for reply in replies]

    async with running(settings, crash_limit=2, ff_samples=4, ff_judge=str(tmp_path)) as yard:
        name = await yard.submit(tiny_model, reward_repo=str(tiny.classifier(tmp_path / "reward")))
        record = await yard.until_logged(name, "Family-friendly scoring failed")
        assert record["status"] == "deployed"
        [first] = predictors()
        chosen = await seeded_replies(name)
        first.kill()
        await yard.until_logged(name, "The predictor is serving again.")
        assert await seeded_replies(name) == chosen, "the reward model came back with it"
        assert len(await yard.events("service.ready")) == 1
        plain = await yard.submit(tiny_model)
        await yard.settled(plain)
        assert await seeded_replies(plain) != chosen, "without the reward model, other candidates are picked"
        predictors()[0].kill()
        record = await yard.until(name, lambda record: record["status"] == "failed")
        await yard.until_events("service.removed")
    assert "was killed (SIGKILL)" in record["status_reason"] and "2 failures in a row" in record["status_reason"]


async def test_a_teardown_at_any_stage_followed_at_once_by_a_redeploy_leaves_only_the_right_predictor(
    settings, nats_url, hub, tiny_model
):
    """Each stage's worker starts only later, so that the teardown is sure to find the run at that stage."""
    hub.push("team/model", tiny_model)
    settings = settings.model_validate(dict(settings) | {"nats_url": nats_url, "port": free_ports(1)[0]})
    late = ["uploader", "stress-checker"]

    async def interrupt(at):
        await yard.until_logged(name, at) if isinstance(at, str) else await yard.until(name, at)
        assert (await yard.act(name, "teardown"))["status"] == "torndown"
        assert (await yard.act(name, "redeploy"))["status"] == "pending"

    async with running(settings, [service for service in SERVICES if service not in late]) as yard:
        name = await yard.submit("team/model")
        await interrupt("Reading team/model")
        commit = hub.push("team/model", tiny_model, **{"README.md": b"No run was deployed, so nothing is pinned."})
        await interrupt(lambda record: record["stage"] == "upload")
        async with run_services(settings, ["uploader"]):
            await interrupt("Started the predictor")
            await interrupt(lambda record: record["stage"] == "stress")
            async with run_services(settings, ["stress-checker"]):
                record = await yard.settled(name)
                assert [event["run"] for event in await yard.until_events("service.removed", 2)] == [3, 4]
                services = await open_services(yard.bus)
                assert [run for run in range(1, 6) if await services.get(f"{name}.{run}.serving")] == [5]
                assert (record["run"], record["commit"], len(predictors())) == (5, commit, 1)
                assert "model_output" in await yard.post(f"/models/{name}/chat", HELLO)
                assert list(settings.staging.iterdir()) == []
                await yard.act(name, "teardown")
                assert await eventually(lambda: not predictors())


async def test_with_every_event_published_twice_each_stage_runs_once(settings, tiny_model, tiny_judge):
    async with running(settings, ff_samples=10, ff_judge=str(tiny_judge)) as yard:

        async def repeat(message):
            if "Nats-Msg-Id" in (message.headers or {}):  # Without it, the server cannot drop the copy.
                await yard.bus.jetstream.publish(message.subject, message.data)

        for prefix in ("submission", "model", "service", "stress", "score", "action", "stage"):
            await yard.bus.nats.subscribe(f"{prefix}.*", cb=repeat)
        await yard.bus.nats.flush()
        name = await yard.submit(tiny_model)
        await yard.until_events("score.family_friendly", 2)
        record, log = await yard.until_logged(name, "scoring finished"), await yard.log(name)
        assert len(log) == len(set(log)) and not any("Ignored" in line for line in log)
        assert (await yard.get("/models/"), len(predictors())) == ({name: "deployed"}, 1)
        assert len(await yard.events("model.uploaded")) == 2
    score = record["family_friendly_score"]
    assert record["family_friendly_samples"] == 10
    assert record["family_friendly_standard_error"] == (score * (1 - score) / 10) ** 0.5
    assert [stage["state"] for stage in record["stages"].values()] == ["done"] * 5


async def test_chats_go_on_while_nats_is_down_and_a_restart_brings_the_model_back(settings, nats_server, tiny_model):
    first_life = nats_server.running()
    await first_life.__aenter__()
    settings = settings.model_validate(dict(settings) | {"nats_url": nats_server.url})
    async with running(settings) as yard:
        await yard.settled(name := await yard.submit(tiny_model))
        await first_life.__aexit__(None, None, None)
        await eventually(lambda: not yard.bus.nats.is_connected)
        assert len(await asyncio.gather(*(yard.post(f"/models/{name}/chat", HELLO) for _ in range(4)))) == 4
        assert (await yard.http.post("/models/submit", json={"model_repo": "a/b"})).status_code == 503
    assert predictors() == []
    async with nats_server.running(), running(settings) as yard:
        await yard.until_logged(name, "The predictor is serving again.")
        assert "model_output" in await yard.post(f"/models/{name}/chat", HELLO)
