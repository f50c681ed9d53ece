"""Votes train a reward model, which enters with the champion's weights and wins the title."""

import asyncio
import json
import shutil
import string

import pytest

from tests.support import tiny
from tests.support.commands import TILTYARD, environment, finished
from tests.support.installation import HELLO, predictors, running
from tests.support.preferences import question
from tests.support.waiting import eventually
from tiltyard_artifacts import open_artifacts
from tiltyard_cli.embedded.services import SERVICES
from tiltyard_cli.operations.void_votes import VoteFilter, find_votes, void_votes
from tiltyard_trainer.training import Training

PARAMS = {"best_of": 8, "max_output_tokens": 10, "max_input_tokens": 64, "top_k": 0, "stopping_words": []}


@pytest.fixture
def settings(settings, reward_base):
    changes = {"stress_requests": 1, "reward_base": str(reward_base), "rating_interval": 0.02}
    return settings.model_copy(update=changes)


def likes_punctuation(reply):
    return sum(character in string.punctuation for character in reply)


async def vote(yard, count, taste, voter="fan"):
    async def one(number):
        response = await yard.http.post("/battles", json=question(number).model_dump())
        if response.status_code == 409:  # One of the two has been retired.
            return
        battle = response.json()
        a, b = map(taste, battle["replies"].values())
        winner = "tie" if a == b else "a" if a > b else "b"
        name = voter if voter != "fan" else f"fan {number}"
        await yard.http.post(f"/battles/{battle['battle_id']}/vote", json={"winner": winner, "voter": name})

    for start in range(0, count, 10):
        await asyncio.gather(*map(one, range(start, start + 10)))


async def two_variants(yard, repo, **fields):
    names = [await yard.submit(repo, generation_params=PARAMS, quantization_profile="none", **fields) for _ in "ab"]
    for name in names:
        await yard.settled(name)
    return names


async def until_over(yard):
    async def latest():
        *_, last = await yard.get("/arenas/main/retrainings")
        return last if last["state"] not in ("queued", "running") else None

    return await eventually(latest)


async def test_the_retrained_champion_wins_the_title_with_nobodys_help(settings, s3_url, tmp_path):
    async def void_while_training(*arguments):
        monkeypatch.undo()
        await void_votes(yard.bus, await find_votes(yard.bus, VoteFilter("troll", None, None, None)))
        return await train(*arguments)

    settings = settings.model_copy(update={"artifact_url": s3_url})
    folder = tiny.save(tmp_path / "model", tiny.in_ascii(tiny.model()))
    async with running(settings, [name for name in SERVICES if name != "trainer"]) as yard:
        await yard.post("/retirement/pause")
        champion, other = await two_variants(yard, folder, system_prompt="Be brief.")
        await vote(yard, 300, likes_punctuation)
        honest = len((await yard.get("/preferences"))["preferences"])
        await vote(yard, 10, lambda reply: -likes_punctuation(reply), voter="troll")
        await yard.act(other, "teardown")
        await yard.until(champion, lambda record: record["champion"])
        await yard.post("/retirement/resume")
        shutil.rmtree(folder)
        asked = await yard.post("/arenas/main/retrain", headers={"Idempotency-Key": "weekly"})
        assert await yard.post("/arenas/main/retrain", headers={"Idempotency-Key": "weekly"}) == asked
        assert "has a retraining queued" in (await yard.http.post("/arenas/main/retrain")).text

    train = Training.run
    monkeypatch = pytest.MonkeyPatch()
    monkeypatch.setattr(Training, "run", void_while_training)
    async with running(settings) as yard:
        done = await until_over(yard)
        assert done["state"] == "entered", done["logs"]
        assert any("were voided meanwhile" in line["entry"] for line in done["logs"])
        report, trained = done["report"], done["trained_reward"]
        assert (trained["pairs"], report["held_out_pairs"]) == (report["training_pairs"], honest - trained["pairs"])
        record, old = await yard.settled(challenger := done["submission_id"]), await yard.record(champion)
        assert (
            record["submission"]["trained_reward"] == trained and record["submission"]["system_prompt"] == "Be brief."
        )
        assert record["engine"] == old["engine"] and len(predictors()) == 1 and record["entered_by_trainer"]

        async def has_won():
            await vote(yard, 20, likes_punctuation)
            return (await yard.record(challenger))["champion"]

        await eventually(has_won)
        env = environment(url=yard.connection.url, api_key=yard.connection.api_key)
        shown = " ".join((await finished(TILTYARD, "show", challenger, env=env)).out.split())
        assert f"trained on {trained['pairs']} pairs of the arena main" in shown

        await yard.post("/arenas/other")
        for changes, cause in (({}, "stays there"), ({"arena": "other"}, "differs from what is stored")):
            moved = record["submission"] | {"arena": "other", "trained_reward": trained | changes}
            assert cause in (await yard.http.post("/models/submit", json=moved)).text
        board = await yard.get("/leaderboard", headers=await yard.key("rival", "developer"))
        assert challenger in board and trained["artifact"] not in json.dumps(board)

        seeded = HELLO | {"seed": 1}
        reply = await yard.post(f"/models/{challenger}/chat", seeded)
        await yard.act(challenger, "redeploy")
        record = await yard.settled(challenger)
        assert await yard.post(f"/models/{challenger}/chat", seeded) == reply
        replayed = await finished(
            TILTYARD, "events", "replay", "--into", tmp_path / "new", env=environment(home=settings.home)
        )
        assert replayed.status == 0, replayed.err
    async with running(settings, ["gateway"], home=tmp_path / "new") as yard:
        assert (await yard.record(challenger))["submission"] == record["submission"]


async def test_nothing_is_entered_without_candidates_pairs_or_a_better_model(settings, tiny_model, tmp_path, endpoints):
    async def refusal(**body):
        response = await yard.http.post("/arenas/main/retrain", json=body)
        assert response.status_code == 409
        return response.text

    reward = str(tiny.classifier(tmp_path / "reward"))
    async with running(settings, function_hosts="127.0.0.1", retirement_dry_run=True) as yard:
        assert "has no champion" in await refusal()
        await yard.post("/arenas/main", {"promotion": "manual"})
        names = await two_variants(yard, tiny_model, reward_repo=reward)
        await yard.act(names[0], "promote")
        assert "has 0 pairs, which are too few" in await refusal()
        await vote(yard, 60, len)  # No reward model can do better than the longer reply.
        assert "too few" in await refusal(since="2100-01-01T00:00:00Z")

        env = environment(url=yard.connection.url, api_key=yard.connection.api_key)
        before = await yard.get("/models/")
        result = await finished(TILTYARD, "reward", "retrain", "--wait", "--json", env=env)
        retraining = json.loads(result.out)
        assert (result.status, retraining["state"]) == (3, "declined") and "Nothing is entered" in result.err
        assert "present" in retraining["report"]["baselines"] and await yard.get("/models/") == before
        async with open_artifacts(settings) as artifacts:
            assert await artifacts.manifest(f"reward-{retraining['id']}") is None

        [function] = await endpoints.deploy(yard, "a")
        blend = (await yard.post("/models/submit_blend", {"submissions": names}))["submission_id"]
        single = await yard.submit(tiny_model, generation_params=PARAMS | {"best_of": 1}, quantization_profile="none")
        for name, cause in ((function, "is a function"), (blend, "is a blend"), (single, "has best_of 1")):
            await yard.settled(name)
            await yard.act(name, "promote")
            assert cause in await refusal()
