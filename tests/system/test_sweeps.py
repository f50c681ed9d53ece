"""A sweep from its command to its last variant, by people's regenerations and by the judge."""

import json
from collections import Counter

import pytest

from tests.support.arena import prefers
from tests.support.chat_users import app_of
from tests.support.commands import TILTYARD, environment, finished
from tests.support.databases import assert_replay_equals_database
from tests.support.installation import ARENA, running
from tests.support.waiting import eventually
from tiltyard_conversations import built_in

TUNING = {"function_hosts": "127.0.0.1", "rating_interval": 0.02, "stress_requests": 1, "explore_share": 0.5}
REGENERATE_ONE_IN = {"holder": 2, "bad": 1, "poor": 1, "awful": 1, "fair": 2, "good": 8}


@pytest.fixture(autouse=True)
def short_rounds(monkeypatch):
    monkeypatch.setattr("tiltyard_manager.rules.selection.SETTLE_SECONDS", 1)


async def start(yard, settings, champion, *options):
    await yard.until(champion, lambda record: record["champion"])
    output = await finished(TILTYARD, "sweep", "champion", *options, "--json", env=environment(home=settings.home))
    assert output.out, output.err
    names = {
        one["model_name"].removeprefix("model="): one["submission_id"] for one in json.loads(output.out)["variants"]
    }
    for name in names.values():  # The judge may have dropped one already.
        await yard.until(name, lambda record: record["status"] != "pending")
    return names


async def picked(yard):
    [sweep] = await yard.get("/sweeps")
    return sweep["winner"]


@pytest.mark.e2e
async def test_regenerations_pick_a_variant_across_a_restart(settings, endpoints, tmp_path):
    shown = Counter()

    def regenerates(said):
        model = said.text.removeprefix("I am ").rstrip(".")
        shown[model] += 1
        return shown[model] % REGENERATE_ONE_IN[model] == 0

    async with running(settings, ARENA, **TUNING) as yard, app_of(yard) as app:
        [champion] = await endpoints.deploy(yard, "holder")
        names = await start(yard, settings, champion, "--set", "model=bad,good,poor,fair,awful", "--turns", "180")
        while (sweep := (await yard.get("/sweeps"))[0])["round"] == 1:
            await app.crowd(regenerates)
        assert sweep["rounds"] == 3 and 0 < sweep["turns_left"] < 180 and "at its traffic so far" in sweep["summary"]

    async with running(settings, ARENA, **TUNING) as yard, app_of(yard, "again") as app:
        while not await picked(yard):
            assert (await yard.record(champion))["champion"], "no variant takes the title before it is picked"
            await app.crowd(regenerates)
        assert await picked(yard) == names.pop("good")
        for name in names.values():
            assert (await yard.record(name))["status_reason"].startswith("Dropped by selection in round")
        shown_to_owner = await finished(TILTYARD, "sweeps", env=environment(home=settings.home))
        assert "It has picked" in shown_to_owner.out and "100.0% disliked" in shown_to_owner.out
        while (await yard.record(champion))["champion"]:
            await app.crowd(regenerates=lambda said: said.model == champion)
        await assert_replay_equals_database(yard, settings, tmp_path / "replay")


async def test_without_traffic_the_judge_picks_and_the_pick_stays(settings, endpoints, monkeypatch, tmp_path):
    monkeypatch.setattr("tiltyard_referee.service.built_in", lambda _: built_in("stress")[:6])
    endpoints.behaviour["judge"] = prefers("good")
    judged = {"battle_judge": "judge", "battle_judge_url": endpoints.url, "sweep_patience": 0}
    async with running(settings, [*ARENA, "referee"], **TUNING | judged) as yard:
        [champion] = await endpoints.deploy(yard, "holder")
        names = await start(yard, settings, champion, "--set", "model=bad,poor,good")
        assert await eventually(lambda: picked(yard)) == names["good"]
        assert "battles. A selection is no test" in (await yard.record(names["bad"]))["status_reason"]

        await yard.until(names["good"], lambda record: record.get("picked"))
        await yard.act(names["good"], "teardown")
        await yard.act(names["bad"], "redeploy")
        await yard.settled(names["bad"])
        await yard.post(f"/models/{names['bad']}/promote")
        assert await picked(yard) == names["good"], "neither its end nor a loser's title changes the pick"
        await assert_replay_equals_database(yard, settings, tmp_path / "replay")


async def test_a_sweep_that_recorded_no_pick_has_it_in_its_winners_log(settings, endpoints, monkeypatch):
    monkeypatch.setattr("tiltyard_manager.rules.selection.unrecorded_pick", lambda _: None)  # As in version 0.2.0.
    monkeypatch.setattr("tiltyard_referee.service.built_in", lambda _: built_in("stress")[:6])
    endpoints.behaviour["judge"] = prefers("good")
    judged = {"battle_judge": "judge", "battle_judge_url": endpoints.url}
    async with running(settings, [*ARENA, "referee"], **TUNING | judged) as yard:
        [champion] = await endpoints.deploy(yard, "holder")
        names = await start(yard, settings, champion, "--set", "model=good,poor", "--judge", "--wait")
        await yard.act(names["good"], "teardown")
        assert await picked(yard) == names["good"]


async def test_a_sweep_enters_whole_or_not_at_all_and_only_once(settings, endpoints):
    def variants(*limits):
        return {"variants": [function | {"generation_params": {"max_output_tokens": limit}} for limit in limits]}

    function = {"url": endpoints.url, "model": "a"}
    async with running(settings, ARENA, **TUNING) as yard:
        ann = await yard.key("ann", "developer", max_live=3)
        too_long = [{"model_repo": "a/b", "generation_params": {"max_output_tokens": limit}} for limit in (1, 9999)]
        for body, words in [(variants(1, 2, 3, 4), "a sweep of 4 does not fit"), ({"variants": too_long}, "at most")]:
            refusal = await yard.http.post("/sweeps", json=body, headers=ann)
            assert refusal.status_code == 422 and words in refusal.text and await yard.get("/models/") == {}
        once = ann | {"Idempotency-Key": "once"}
        first, again = [await yard.post("/sweeps", variants(1, 2, 3), headers=once) for _ in range(2)]
        assert first["name"] == again["name"] and len(await yard.get("/models/")) == 3
        assert await yard.get("/sweeps", headers=await yard.key("bob", "developer")) == []
        intruder = function | {"sweep": {"name": first["name"], "size": 3, "turns": 10**9}}
        name = (await yard.post("/models/submit_function", intruder))["submission_id"]
        assert (await yard.record(name))["submission"].get("sweep") is None
