"""Variants and adapters on one engine, through crashes, restarts, teardowns and a want of room."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import tiny
from tests.support.commands import TILTYARD, environment, finished, is_alive
from tests.support.installation import HELLO, QUICK, greedy_reply, predictors, running
from tests.support.manager import PIPELINE
from tests.support.waiting import eventually
from tiltyard_deployer.engines import pool
from tiltyard_deployer.engines.shared_engine import SharedEngine
from tiltyard_deployer.placement import memory_estimate
from tiltyard_deployer.placement.allocator import DeviceAllocator


@pytest.fixture
def settings(settings):
    return settings.model_copy(update={"stress_requests": 1})


def adapter(tmp_path, base, seed, **options):
    return tiny.adapter(tmp_path / f"adapter-{seed}", base, seed, **{"target_modules": "all-linear"} | options)


async def deployed(yard, repo, **fields):
    name = await yard.submit(repo, **fields)
    await yard.settled(name)
    return name


async def test_one_engine_serves_them_all_and_comes_back_with_them(settings, tiny_model, tmp_path):
    async def replies():
        return [await greedy_reply(yard, name) for name in names]

    own_template = adapter(tmp_path, tiny_model, 2)
    tiny.tokenizer(tiny.CHAT_TEMPLATE.replace("{{ m.content }}", "says {{ m.content }}")).save_pretrained(own_template)
    reward = tiny.classifier(tmp_path / "reward")
    async with running(settings) as yard:
        names = [await yard.submit(repo) for repo in (adapter(tmp_path, tiny_model, 1), own_template, tiny_model)]
        names.append(await yard.submit(tiny_model, reward_repo=str(reward)))
        records = [await yard.settled(name) for name in names]
        [engine] = {record["engine"] for record in records}
        [process] = predictors()
        logs = [line for name in names for line in await yard.log(name)]
        assert sum("matrices" in line for line in logs) == 1, "the base is quantized once"
        assert len(list((settings.home / "artifacts").glob("*/model.safetensors"))) == 2, (
            "the base and the reward model"
        )
        assert [record["adapter"] and record["adapter"]["rank"] for record in records] == [8, 8, None, None]
        before = await replies()
        assert len(set(before[:3])) == 3 and before[2] == before[3]
        chats = [await yard.post(f"/models/{name}/chat", HELLO | {"seed": 1}) for name in names]
        assert ["says Hello" in chat["model_input"] for chat in chats] == [False, True, False, False]
        assert chats[2]["model_output"] != chats[3]["model_output"], "only the one is chosen by the reward model"
        listed = await finished(TILTYARD, "engines", "--json", env=environment(home=settings.home))
        assert [(one["name"], one["adapters"], sorted(one["submissions"])) for one in json.loads(listed.out)] == [
            (engine, 2, sorted(names))
        ]

        process.kill()
        for name in names:
            await yard.until_logged(name, "The predictor is serving again")
        assert await replies() == before

    async with running(settings) as yard:
        for name in names:
            await yard.until(name, lambda record: sum("serving again" in line["entry"] for line in record["logs"]) == 2)
        assert await replies() == before
        [process] = predictors()
        for name in names[:3]:
            await yard.act(name, "teardown")
        await yard.until_events("service.removed", 3)
        assert is_alive(process) and await greedy_reply(yard, names[3]) == before[3]
        await yard.post(f"/models/{names[0]}/redeploy?stored=true")
        await yard.settled(names[0])
        assert predictors() == [process] and await greedy_reply(yard, names[0]) == before[0]
        for name in (names[0], names[3]):
            await yard.act(name, "teardown")
        await eventually(lambda: not predictors())


async def test_what_an_engine_cannot_apply_is_merged_and_the_log_says_why(settings, tiny_model, tmp_path):
    other_vocabulary = adapter(tmp_path, tiny_model, 4)
    tiny.tokenizer(pad_token="<pad>").save_pretrained(other_vocabulary)
    cases = [
        (adapter(tmp_path, tiny_model, 1), {"merge": True}, "the submission asks for it"),
        (adapter(tmp_path, tiny_model, 2, use_dora=True), {}, "it is a DoRA adapter"),
        (adapter(tmp_path, tiny_model, 3, modules_to_save=["lm_head"]), {}, "it replaces lm_head.weight"),
        (other_vocabulary, {}, "its tokenizer has another vocabulary"),
    ]
    services = ["deployment-manager", "gateway", "quantizer", "uploader"]

    async def check(folder, fields, reason):
        name = await yard.submit(folder, quantization_profile="none", **fields)
        record = await yard.until(name, lambda record: record["stage"] in ("deploy", None))
        log = "\n".join(await yard.log(name))
        assert record["artifact"] and not record["adapter"] and f"copy of its base, since {reason}" in log, log
        return name

    async with running(settings, services) as yard:
        for case in cases:
            await check(*case)
    async with running(settings, services, engine="server", server_command="own-server --port {port}") as yard:
        name = await check(cases[0][0], {}, "the completions server applies no adapters")
        for kind, fields in PIPELINE[2:]:  # Only a run that was deployed pins its weights.
            await yard.bus.emit(kind(submission_id=name, run=1, **fields))
        await yard.settled(name)
    async with running(settings, services) as yard:
        await yard.act(name, "redeploy")
        await yard.until_logged(name, "since it was rated that way")


async def test_a_bad_adapter_or_reward_model_fails_alone(settings, tiny_model, tmp_path, monkeypatch):
    async def crash_the_engine(*_):
        predictors()[0].kill()
        await eventually(lambda: not predictors())
        await attach(*_)

    not_a_number = adapter(tmp_path, tiny_model, 1)
    tensors = load_file(not_a_number / "adapter_model.safetensors")
    next(iter(tensors.values()))[0, 0] = torch.nan
    save_file(tensors, not_a_number / "adapter_model.safetensors")
    broken_reward = tiny.classifier(tmp_path / "reward")
    shutil.copy(tiny_model / "model.safetensors", broken_reward)
    attach = pool.attach
    async with running(settings, crash_limit=2) as yard:
        neighbour = await deployed(yard, tiny_model)
        [process] = predictors()
        assert "holds NaN" in (await yard.settled(await yard.submit(not_a_number), "failed"))["status_reason"]
        failed = await yard.settled(await yard.submit(tiny_model, reward_repo=str(broken_reward)), "failed")
        assert "lacks the weights score.weight" in failed["status_reason"]

        sound = adapter(tmp_path, tiny_model, 2)
        name = await deployed(yard, sound)
        stored = settings.home / "artifacts" / (await yard.record(name))["adapter"]["artifact"]
        await yard.act(name, "teardown")
        await yard.until_logged(name, "Removed the service")
        (stored / "adapter_model.safetensors").write_bytes(b"rotten")
        await yard.act(name, "redeploy")
        assert "does not match its checksum" in (await yard.settled(name, "failed"))["status_reason"]
        await yard.act(name, "redeploy")
        await yard.settled(name)
        await yard.act(name, "teardown")
        assert predictors() == [process]

        monkeypatch.setattr(pool, "attach", crash_the_engine)
        await yard.settled(await yard.submit(sound), "failed")
        await yard.until_logged(neighbour, "while another submission was being attached")
        await eventually(lambda: _answers(yard, neighbour))
        assert (await yard.record(neighbour))["status"] == "deployed"


async def _answers(yard, name):
    return (await yard.http.post(f"/models/{name}/chat", json=HELLO)).is_success


async def test_a_profile_is_reused_where_the_work_is_the_same(settings, tiny_model):
    async with running(settings, profile_requests=1, predictor_queue=2) as yard:
        changes = [{}, {"temperature": 0.5}, {"top_p": 0.5}, {"best_of": 2}]
        names = [await yard.submit(tiny_model, generation_params=QUICK | change) for change in changes]
        records = [await yard.until_logged(name, "Profiling finished") for name in names]
        assert len(await yard.events("service.requested")) == 2
    first, second, third, other = (record["latencies"] for record in records)
    assert first == second == third != other


async def test_capacity_counts_engines_and_a_whole_engine_yields(settings, tiny_model, tmp_path):
    second, third = (tiny.save(tmp_path / f"model-{seed}", tiny.model(seed=seed)) for seed in (1, 2))
    plain = {"quantization_profile": "none"}
    async with running(settings, max_served=2, challenger_timeout=0) as yard:
        champion = await deployed(yard, tiny_model, **plain)
        await yard.until(champion, lambda record: record["champion"])
        beside_champion = await deployed(yard, tiny_model, **plain)
        challengers = [await deployed(yard, second, **plain) for _ in range(3)]
        newcomers = [await yard.submit(third, **plain) for _ in range(3)]
        for name in newcomers:
            await yard.settled(name)
        statuses = await yard.get("/models/")
        assert [statuses[name] for name in (champion, beside_champion, *challengers)] == [
            *["deployed"] * 2,
            *["torndown"] * 3,
        ]
        assert len(predictors()) == 2


async def test_a_crash_soon_after_a_newcomer_joined_counts_against_it_alone(settings, tiny_model, monkeypatch):
    async with running(settings, crash_limit=1) as yard:
        with monkeypatch.context() as long_ago:
            long_ago.setattr(pool, "PROBATION_SECONDS", 0)
            veteran = await deployed(yard, tiny_model)
        newcomer = await deployed(yard, tiny_model)
        predictors()[0].kill()
        await yard.until(newcomer, lambda record: record["status"] == "failed")
        await yard.until_logged(veteran, "soon after another submission had joined it")
        await eventually(lambda: _answers(yard, veteran))


async def test_a_reward_model_that_never_fits_fails_only_its_own_submission(
    settings, tiny_model, tmp_path, monkeypatch
):
    async def note_and_join(engine, member):
        joined.append(member)
        await join(engine, member)

    async def allocate_once_both_have_joined(*arguments):
        await eventually(lambda: len(joined) > 1)
        return await allocate(*arguments)

    joined, join, allocate = [], SharedEngine.join, DeviceAllocator.allocate
    monkeypatch.setattr(SharedEngine, "join", note_and_join)
    monkeypatch.setattr(DeviceAllocator, "allocate", allocate_once_both_have_joined)
    monkeypatch.setattr(memory_estimate, "estimate_rewards", lambda sizes, *_: 1e15 * any(sizes))
    async with running(settings) as yard:
        founder = await yard.submit(tiny_model, reward_repo=str(tiny.classifier(tmp_path / "reward")))
        await eventually(lambda: joined)
        other = await deployed(yard, tiny_model)
        assert "Serving it takes about" in (await yard.settled(founder, "failed"))["status_reason"]
        assert any("another submission's reward model" in line for line in await yard.log(other))
