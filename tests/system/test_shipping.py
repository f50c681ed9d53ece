"""From a shadow to the title and back, over HTTP and at the command line."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager

import peft
import pytest

from tests.support import tiny
from tests.support.arena import prefers
from tests.support.commands import TILTYARD, environment, finished
from tests.support.databases import assert_replay_equals_database
from tests.support.installation import ARENA, HELLO, QUICK, TUNING, bodies, running
from tests.support.waiting import eventually
from tests.support.webhooks import loopback_receiver
from tiltyard import events
from tiltyard_bus.streams import VOTES
from tiltyard_process.tasks import cancel_and_wait


class ChampionChats:
    """An app's users, who never stop chatting. Any failure fails the test."""

    def __init__(self, yard, headers):
        self._yard = yard
        self._headers = headers
        self.answered_by = []
        self.failures = []

    async def go_on(self):
        request = {"model": "champion", "messages": [{"role": "user", "content": "Hi"}]}
        while True:
            response = await self._yard.http.post("/v1/chat/completions", json=request, headers=self._headers)
            if response.is_success:
                self.answered_by.append(response.json()["model"])
            else:
                self.failures.append(response.text)

    async def until_answered_by(self, name):
        since = len(self.answered_by)
        await eventually(lambda: self.answered_by[since:][-4:] == [name] * 4)


@asynccontextmanager
async def champion_chats(yard):
    chats = ChampionChats(yard, await yard.key("app", "app"))
    users = [asyncio.create_task(chats.go_on()) for _ in range(2)]
    try:
        yield chats
        assert not any(user.done() for user in users)
    finally:
        await cancel_and_wait(*users)
    assert chats.failures == []


@pytest.fixture
def tiltyard(settings):
    async def run(*arguments):
        result = await finished(TILTYARD, *arguments, env=environment(home=settings.home))
        assert result.status == 0, result.err
        return result.out + result.err

    return run


async def test_the_title_passes_three_ways_and_no_chat_fails(settings, endpoints, tiltyard, tmp_path):
    async with running(settings, ARENA, **TUNING, teardown_after=0) as yard:
        first, _bystander, chosen = await endpoints.deploy(yard, "first", "bystander", "chosen")
        async with champion_chats(yard) as chats:
            await chats.until_answered_by(first)
            assert (
                await tiltyard("promote", chosen, "--reason", "It is kinder.") == f"{chosen} is the champion of main.\n"
            )
            await chats.until_answered_by(chosen)
            replacement = (await tiltyard("resubmit", "champion", "--replace", "--set=model=next")).split()[0]
            await chats.until_answered_by(replacement)
            await yard.act(chosen, "teardown")  # The rollback must then start it again.
            assert "The arena is now manual" in await tiltyard("rollback", "--wait")
            await chats.until_answered_by(chosen)
        assert set(chats.answered_by) == {first, chosen, replacement}, "no other model stood in"
        assert (await yard.record(replacement))["shadow"]

        promoted = await yard.until_events("submission.promoted", 4)
        assert [(event["submission_id"], event["previous"], event["reason"]) for event in promoted] == [
            (first, None, "It is the earliest deployed model."),
            (chosen, first, "Promoted by admin. It is kinder."),
            (replacement, chosen, f"It replaces {chosen}."),
            (chosen, replacement, "Rolled back by admin."),
        ]
        shown = await tiltyard("arenas", "show")
        assert all(event["reason"] in shown for event in promoted)
        await assert_replay_equals_database(yard, settings, tmp_path / "replay")


async def test_neither_later_votes_nor_requests_that_were_under_way_undo_a_rollback(on_each_database, endpoints):
    async with running(on_each_database, ARENA, **TUNING) as yard:
        old, new = await endpoints.deploy(yard, "old", "new")
        await yard.until(old, lambda record: record["champion"])
        late_battles = await asyncio.gather(*(yard.post("/battles", HELLO) for _ in range(30)))
        await yard.votes_for("new", 20)
        while await yard.vote_for("new"):
            pass
        await yard.until(new, lambda record: record["champion"])
        by_policy = [
            request for request in await yard.events("action.requested") if request["requested_by"] == "policy"
        ]
        assert {request["action"] for request in by_policy} == {"propose", "crown", "deactivate"}

        change = await yard.post("/arenas/main/rollback")
        assert (change["submission_id"], change["status"], change["run"], change["champion"]) == (
            old,
            "deployed",
            1,
            True,
        )
        timed_teardown = {"submission_id": old, "action": "teardown", "only_if_inactive": True}
        for number, request in enumerate([*by_policy, timed_teardown]):
            await yard.bus.emit(events.ActionRequested(**request | {"request_id": f"late-{number}"}))

        await yard.act(new, "enter")
        for battle in late_battles:
            winner = "a" if "new" in battle["replies"]["a"] else "b"
            await yard.post(f"/battles/{battle['battle_id']}/vote", {"winner": winner, "voter": battle["battle_id"]})
        await yard.until(new, lambda record: record["proposed"])
        assert await yard.champion_says() == "I am old."

    async with running(on_each_database, ARENA, **TUNING) as yard:
        [third] = await endpoints.deploy(yard, "third")  # Housekeeping has had time since the restart.
        assert (await yard.get("/models/")) == dict.fromkeys([old, new, third], "deployed")
        assert await yard.champion_says() == "I am old."


async def test_what_was_rated_is_served_whatever_became_of_its_folder(settings, endpoints, tiltyard, tmp_path):
    async def says(name):
        return (await yard.post(f"/models/{name}/chat", HELLO | {"seed": 1}))["model_output"]

    folder = tiny.save(tmp_path / "checkpoint")
    async with running(settings, **TUNING, teardown_after=0) as yard:
        model = await yard.submit(folder, quantization_profile="none")
        rated, reply = await yard.settled(model), await says(model)
        [rival] = await endpoints.deploy(yard, "rival")
        await yard.vote_for("rival")
        await yard.until(model, lambda record: record["champion"] and record["num_battles"])

        async with champion_chats(yard) as chats:
            await chats.until_answered_by(model)
            [replacement] = await endpoints.deploy(yard, "next", replaces=model)
            await chats.until_answered_by(replacement)
            await yard.act(model, "teardown")
            await yard.until_logged(model, "Removed the service")
            shutil.rmtree(folder)
            await tiltyard("rollback", "--wait")
            await chats.until_answered_by(model)
        assert rival not in chats.answered_by
        assert ((await yard.record(model))["artifact"], await says(model)) == (rated["artifact"], reply)

        async def artifact_after(*options):
            """The run is stopped once it has its artifact, since another predictor would show nothing more."""
            await tiltyard("redeploy", model, *options)
            record = await yard.until(model, lambda record: record["stage"] not in ("quantize", "upload"))
            assert record["stages"]["upload"]["state"] == "done", await yard.log(model)
            return (await yard.act(model, "teardown"))["artifact"]

        assert await artifact_after() == rated["artifact"], "the folder is gone"
        tiny.save(folder, tiny.model(seed=1))
        assert await artifact_after() == rated["artifact"], "the folder has other weights"
        assert await artifact_after("--stored") == rated["artifact"]
        await assert_replay_equals_database(yard, settings, tmp_path / "replay")


async def test_in_manual_mode_votes_propose_and_only_promote_moves_the_title(settings, endpoints, tmp_path):
    async with (
        loopback_receiver() as receiver,
        running(settings, [*ARENA, "notifier"], **TUNING, **receiver.settings) as yard,
    ):
        await yard.post("/arenas/main", {"promotion": "manual"})
        holder, better = await endpoints.deploy(yard, "holder", "better")
        await yard.votes_for("better", 40)
        [proposal] = await receiver.until("submission.proposed")
        assert (proposal["data"]["submission_id"], proposal["data"]["champion"]) == (better, holder)
        assert f"tiltyard promote {better}" in proposal["text"]

        [replacement] = await endpoints.deploy(yard, "replacement", replaces=holder)
        await yard.until(holder, lambda record: record["num_battles"] == 40)
        arena = await yard.get("/arenas/main")
        assert (arena["champion"], arena["proposed"]) == (holder, [better, replacement])
        assert await yard.champion_says() == "I am holder."

        developer = await yard.key("dev", "developer")
        assert (await yard.http.post(f"/models/{better}/promote", headers=developer)).status_code == 403
        await yard.post(f"/models/{better}/promote")
        assert await yard.champion_says() == "I am better."
        assert (await receiver.until("submission.promoted", 2))[-1]["data"]["previous"] == holder
        await yard.until(holder, lambda record: record["status"] == "inactive")
        await assert_replay_equals_database(yard, settings, tmp_path / "replay")


async def test_a_promotion_that_the_votes_would_undo_makes_the_arena_manual(settings, endpoints):
    async with running(settings, ARENA, **TUNING, keep_best=2) as yard:
        better, worse = await endpoints.deploy(yard, "better", "worse")
        await yard.votes_for("better", 30)
        await yard.until(better, lambda record: record["num_battles"] == 30)
        await yard.until(worse, lambda record: record["num_battles"] == 30)
        assert "The arena is now manual" in (await yard.post(f"/models/{worse}/promote"))["notice"]
        await yard.until(better, lambda record: record["proposed"])
        assert await yard.champion_says() == "I am worse."
        await yard.post("/arenas/main", {"promotion": "auto"})
        await yard.until(better, lambda record: record["champion"] and not record["proposed"])


async def test_no_person_meets_a_shadow_until_it_enters(settings, endpoints):
    async with running(settings, ARENA, **TUNING) as yard:
        app = await yard.key("app", "app")
        [shadow] = await endpoints.deploy(yard, "shadow", shadow=True)
        assert (await yard.http.post("/models/champion/chat", json=HELLO, headers=app)).status_code == 503
        [holder] = await endpoints.deploy(yard, "holder")
        [waiting] = await endpoints.deploy(yard, "waiting", shadow=True, replaces=holder)
        assert "2 more are shadows" in (await yard.http.post("/battles", json=HELLO)).json()["detail"]
        assert (await yard.http.post(f"/models/{shadow}/chat", json=HELLO, headers=app)).status_code == 403
        assert [card["id"] for card in (await yard.get("/v1/models", headers=app))["data"]] == [
            "champion",
            holder,
            "arena",
        ]
        blend = await yard.http.post("/models/submit_blend", json={"submissions": [holder, shadow]})
        assert "is a shadow" in blend.json()["detail"]
        endpoints.behaviour["holder"] = 500
        assert not (await yard.http.post("/models/champion/chat", json=HELLO, headers=app)).is_success
        del endpoints.behaviour["holder"]

        assert (await yard.act(waiting, "enter"))["champion"]
        await yard.act(shadow, "enter")
        assert set((await yard.vote_for("shadow", headers=app)).values()) == {shadow, waiting}


@pytest.mark.parametrize("role", ["admin", "developer"])
async def test_a_gate_rests_on_the_present_judge_and_counts_what_was_not_played(settings, endpoints, role):
    async def result_of_gate(yard):
        await yard.post(f"/models/{shadow}/evaluate", {"against": "champion", "conversations": chats}, headers=key)
        record = await yard.until(shadow, lambda record: record["evaluation"].get("results"))
        return [record["evaluation"]["results"][0][name] for name in ("wins", "losses", "unplayed")]

    chats = [{"messages": [{"role": "user", "content": f"Chat {number}"}]} for number in range(12)]
    endpoints.behaviour |= {"first": prefers("shadow"), "second": prefers("holder")}
    tuning = TUNING | {"battle_judge_url": endpoints.url}
    async with running(settings, [*ARENA, "referee"], **tuning, battle_judge="first") as yard:
        key = await yard.key("ci", role)
        [holder] = await endpoints.deploy(yard, "holder")
        await yard.until(holder, lambda record: record["champion"])
        function = {"url": endpoints.url, "model": "shadow", "shadow": True}
        shadow = (await yard.post("/models/submit_function", function, headers=key))["submission_id"]
        await yard.settled(shadow)
        endpoints.behaviour["shadow"] = lambda body: "" if body["messages"][-1]["content"] == "Chat 0" else "A shadow."
        assert await result_of_gate(yard) == [11, 0, 1]
    async with running(settings, [*ARENA, "referee"], **tuning, battle_judge="second") as yard:
        assert await result_of_gate(yard) == [0, 11, 1]
        assert len(await bodies(yard.bus, "battle.voted", VOTES)) == (11 if role == "admin" else 0)


async def test_ci_uploads_a_shadow_and_the_gate_decides(settings, endpoints, hub, s3_url, tiny_model, tmp_path):
    hub.push("team/base", tiny_model)
    laptop = tmp_path / "laptop"
    adapter = peft.get_peft_model(tiny.in_ascii(tiny.model()), peft.LoraConfig(target_modules=["q_proj"]))
    adapter.peft_config["default"].base_model_name_or_path = "team/base"
    adapter.save_pretrained(laptop / "lora", save_embedding_layers=False)
    judged = {"battle_judge_url": endpoints.url, "battle_judge": "judge"}
    async with running(settings, **TUNING, **judged, artifact_url=s3_url) as yard:
        key = (await yard.post("/keys", {"name": "ci", "namespaces": ["team"]}))["key"]

        async def ci(*arguments):
            env = environment(home=laptop, url=yard.connection.url, api_key=key)
            return await finished(TILTYARD, *arguments, env=env, cwd=laptop)

        async def gate(topic, judge):
            """Each topic is a fresh set of conversations."""
            endpoints.behaviour["judge"] = judge
            chats = ({"messages": [{"role": "user", "content": f"{topic} {number}"}]} for number in range(40))
            (laptop / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
            options = ("--against", "champion", "--conversations", "chats.jsonl", "--wait", "--fail-if-worse")
            return await ci("evaluate", shadow, *options)

        changes = [f"--set={name}={value}" for name, value in (QUICK | {"stopping_words": "[]"}).items()]
        submitted = await ci("submit", "lora", "--upload", "--shadow", "--profile=none", *changes)
        assert submitted.status == 0, submitted.err
        shadow = submitted.out.strip()
        alone = await gate("Alone", "TIE")
        assert (alone.status, "no other champion" in alone.out) == (4, True), alone

        champion, other = await endpoints.deploy(yard, "champion", "other")
        await yard.until(champion, lambda record: record["champion"])
        for_champion = prefers("I am champion")
        worse = await gate("Worse", for_champion)
        assert (worse.status, f"{shadow} is worse than {champion}: 0 won" in worse.out) == (3, True), worse
        better = await gate("Better", lambda request: {"A": "B", "B": "A"}[for_champion(request)])
        assert (better.status, "0 lost" in better.out) == (0, True), better
        assert (await gate("Tied", "TIE")).status == 4
        assert (await gate("Worse", "TIE")).status == 3, "a job that is run again decides the same"

        for sides in await yard.votes_for("champion", 20):
            assert set(sides.values()) == {champion, other}
        await yard.until(champion, lambda record: record["num_battles"] == 20)
        assert {vote["data"]["kind"] for vote in await bodies(yard.bus, "battle.voted", VOTES)} == {"people"}
        assert (await yard.get("/preferences", params={"votes": "judge"}))["preferences"] == []
        await assert_replay_equals_database(yard, settings, tmp_path / "replay")
