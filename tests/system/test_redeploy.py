"""A redeploy serves what was rated, and a stored artifact is reused only if it is sound."""

import json
import shutil

import pytest
import transformers

from tests.support import tiny
from tests.support.commands import TILTYARD, environment, finished
from tests.support.databases import assert_replay_equals_database
from tests.support.installation import HELLO, predictors, running
from tests.support.quantizer import edit_tensors
from tests.support.waiting import eventually
from tiltyard import events
from tiltyard_quantizer.source import repository

UNTIL_STORED = ["deployment-manager", "gateway", "quantizer", "uploader"]
PLAIN = {"quantization_profile": "none"}


async def stored(yard, name):
    """Returns the record once it has failed, or has its artifact."""
    return await yard.until(name, lambda record: record["stage"] not in ("quantize", "upload"))


async def deployed(yard, name):
    """Plays the deployer and the stress checker."""
    run = {"submission_id": name, "run": (await stored(yard, name))["run"]}
    await yard.bus.emit(events.ServiceReady(**run, name="engine", device="cpu"))
    await yard.bus.emit(events.StressPassed(**run, rounds=[]))
    return await yard.until(name, lambda record: record["status"] == "deployed")


async def redeployed(yard, name):
    await yard.act(name, "redeploy")
    return await stored(yard, name)


def reverse_scores(reward):
    edit_tensors(lambda state: state["score.weight"].neg_())(reward)


async def test_swapped_folders_change_no_reply_until_a_resubmit(settings, tmp_path):
    async def replies(name):
        chats = [await yard.post(f"/models/{name}/chat", HELLO | {"seed": seed}) for seed in range(3)]
        return [chat["model_output"] for chat in chats]

    folder, reward = tiny.save(tmp_path / "model"), tiny.classifier(tmp_path / "reward")
    async with running(settings, stress_requests=1) as yard:
        name = await yard.submit(folder, reward_repo=str(reward), **PLAIN)
        first = await yard.settled(name)
        before = await replies(name)

        reverse_scores(reward)
        predictors()[0].kill()
        await yard.until_logged(name, "The predictor is serving again")
        assert await replies(name) == before

        tiny.save(folder, tiny.model(seed=1))
        await yard.act(name, "redeploy")
        await yard.settled(name)
        assert await replies(name) == before
        assert sum(f"run `tiltyard resubmit {name}`" in line for line in await yard.log(name)) == 2

        resubmitted = await finished(TILTYARD, "resubmit", name, env=environment(home=settings.home))
        new = await yard.settled(resubmitted.out.strip())
        assert new["artifact"] != first["artifact"] and new["reward_copy"] != first["reward_copy"]
        await assert_replay_equals_database(yard, settings, tmp_path / "replay")


async def test_a_collected_artifact_is_built_again_only_from_the_same_files(settings, tmp_path):
    async def redeployed_once_collected():
        await yard.act(name, "teardown")
        await eventually(lambda: not list((settings.home / "artifacts").glob("*-*")))
        return await redeployed(yard, name)

    base, reward = tiny.save(tmp_path / "base"), tiny.classifier(tmp_path / "reward")
    reverse_scores(reward)  # From here on, reversing them twice gives the same bytes.
    async with running(settings, UNTIL_STORED, artifact_retention=0) as yard:
        # As a shadow it cannot take the title, and a champion's artifacts would be kept.
        adapter = tiny.adapter(tmp_path / "adapter", base)
        name = await yard.submit(adapter, reward_repo=str(reward), shadow=True, **PLAIN)
        first = await deployed(yard, name)
        again = await redeployed_once_collected()
        assert again["stage"] == "deploy"
        assert all(again[field] == first[field] for field in ("artifact", "adapter", "reward_copy"))

        reverse_scores(reward)
        reason = (await redeployed_once_collected())["status_reason"]
        assert reason.startswith(f"The reward model {reward}") and f"`tiltyard resubmit {name}`" in reason

        reverse_scores(reward)
        tiny.save(base, tiny.model(seed=1))
        reason = (await redeployed_once_collected())["status_reason"]
        assert f"adapter for {base}, has changed" in reason and f"`tiltyard resubmit {name}`" in reason


async def test_a_push_and_another_default_reward_model_change_nothing(settings, hub, tiny_model, tmp_path):
    hub.push("team/model", tiny_model)
    hub.push("team/reward", reward := tiny.classifier(tmp_path / "reward"))
    async with running(settings, UNTIL_STORED, default_reward_repo="team/reward") as yard:
        name = await yard.submit("team/model", revision="main", **PLAIN)
        first = await deployed(yard, name)
    reverse_scores(reward)
    hub.push("team/reward", reward)
    hub.push("team/model", tiny.save(tmp_path / "later", tiny.model(seed=1)))
    shutil.rmtree(settings.home / "artifacts" / first["artifact"])
    async with running(settings, UNTIL_STORED, default_reward_repo=str(reward)) as yard:
        again = await redeployed(yard, name)
    assert again["stage"] == "deploy"
    assert all(again[field] == first[field] for field in ("artifact", "commit", "default_reward_repo", "reward_commit"))


async def test_a_submission_that_was_never_deployed_is_mended_by_a_redeploy(settings, hub, tmp_path):
    async def failed(name):
        record = await stored(yard, name)
        run = {"submission_id": name, "run": record["run"]}
        await yard.bus.emit(events.StageFailed(**run, stage="deploy", reason="It does not load."))
        return await yard.until(name, lambda record: record["status"] == "failed")

    def save(seed):
        hub.push("team/model", tiny.save(folder, tiny.model(seed=seed)))

    folder = tmp_path / "model"
    hub.push("team/bad", reward := tiny.classifier(tmp_path / "reward"))
    hub.push("team/good", reward)
    save(seed=0)
    async with running(settings, UNTIL_STORED, default_reward_repo="team/bad") as yard:
        names = [await yard.submit(source, **PLAIN) for source in (folder, "team/model")]
        broken = {(await failed(name))["artifact"] for name in names}
    save(seed=1)
    async with running(settings, UNTIL_STORED, default_reward_repo="team/good") as yard:
        mended = set()
        for name in names:
            await yard.post(f"/models/{name}/redeploy?stored=true")
            assert {(await failed(name))["artifact"]} == broken
            await yard.act(name, "redeploy")
            record = await deployed(yard, name)
            assert record["default_reward_repo"] == "team/good"
            mended.add(record["artifact"])
        assert len(mended) == 1 and mended != broken
        save(seed=2)
        assert {(await redeployed(yard, name))["artifact"] for name in names} == mended
        await assert_replay_equals_database(yard, settings, tmp_path / "replay")


@pytest.mark.parametrize("merge", [False, True])
async def test_what_an_earlier_version_built_on_the_wrong_base_is_not_served_again(
    settings, tiny_model, tmp_path, monkeypatch, merge
):
    def with_options(folder, **options):
        file = folder / "adapter_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | options))
        return folder

    wrong = with_options(tiny.adapter(tmp_path / "wrong", tiny_model), init_lora_weights="astra")
    right = with_options(tiny.adapter(tmp_path / "right", tiny_model), a_note_from_its_trainer=True)
    swapped = tiny.adapter(tmp_path / "swapped", tiny_model)
    async with running(settings, UNTIL_STORED) as yard:
        with monkeypatch.context() as earlier_version:
            for check in ("require_known_options", "require_unchanged_base"):
                earlier_version.setattr(repository, check, lambda config: None)
            name, *sound = [await yard.submit(folder, merge=merge, **PLAIN) for folder in (wrong, right, swapped)]
            for one in (name, *sound):
                await deployed(yard, one)
        assert "initialized by astra" in (await stored(yard, await yard.submit(wrong, **PLAIN)))["status_reason"]
        assert "initialized by astra" in (await redeployed(yard, name))["status_reason"]
        await yard.post(f"/models/{name}/redeploy?stored=true")
        assert "found faulty" in (await stored(yard, name))["status_reason"]

        with_options(swapped, init_lora_weights="astra")
        assert [(await redeployed(yard, one))["stage"] for one in sound] == ["deploy", "deploy"]


async def test_gpt2_stays_unpacked_for_a_completions_server(settings, tmp_path):
    folder = tiny.save(tmp_path / "gpt2", tiny.model("gpt2"))
    async with running(settings, UNTIL_STORED, engine="server") as yard:
        name = await yard.submit(folder)
        artifact = settings.home / "artifacts" / (await stored(yard, name))["artifact"]
        assert not hasattr(transformers.AutoConfig.from_pretrained(artifact), "quantization_config")
        await yard.post(f"/models/{name}/redeploy?stored=true")
        uploads = await yard.until_events("model.uploaded", 2)
    assert [upload["model"]["profile"] for upload in uploads] == ["none", "none"], "its memory is estimated by this"
