"""Homes that earlier versions' own code has written, taken from the repository's history, open in today's."""

import json
import os
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from tests.support import tiny
from tests.support.commands import environment, finished, in_background
from tests.support.databases import assert_replay_equals_database, contents, live_and_replayed
from tests.support.events import as_json, examples, mutated
from tests.support.installation import CONTROL, HELLO, QUICK, attached, running
from tests.support.release import assert_released_client_reads, unpack
from tests.support.uploads import developer, write_folder
from tests.support.waiting import eventually
from tiltyard import events
from tiltyard_cli.operations.replay import from_stream, replay
from tiltyard_clients.credentials import Connection

TUNING = {
    "function_hosts": "127.0.0.1",
    "rating_interval": 0.02,
    "ff_samples": 0,
    "profile_requests": 0,
    "stress_requests": 1,
    "cpu_kernels": False,  # The release would compile its own.
}


@asynccontextmanager
async def released(release, settings):
    env = environment(home=settings.home, cache_dir=settings.cache_dir, **TUNING) | {"PYTHONPATH": release}
    command = (sys.executable, "-m", "tiltyard_cli", "up", "--port", "0")
    where = await finished(sys.executable, "-c", "import tiltyard_cli; print(tiltyard_cli.__file__)", env=env)
    assert where.out.startswith(tuple(release.split(os.pathsep))), "this is not the released code"
    async with in_background(*command, env=env, log=settings.home.with_name("release.log")):
        await eventually((settings.home / "connection.json").exists)
        async with attached(Connection.model_validate_json((settings.home / "connection.json").read_text())) as yard:
            yield yard


async def submit(yard, folder, **fields):
    """With nothing but these fields, so that the running version's defaults apply."""
    return (await yard.post("/models/submit", {"model_repo": str(folder)} | fields))["submission_id"]


def differences(old, now, path=""):
    """Where `now` has lost or changed something of `old`. It may have further fields, and a longer log."""
    if isinstance(old, dict) and isinstance(now, dict):
        stored = [key for key in old if key != "recent_chats"]  # A gateway counts those since its own start.
        return [found for key in stored for found in differences(old[key], now.get(key, "absent"), f"{path}/{key}")]
    may_grow = path.startswith("//models/") and path.endswith("/logs")
    if isinstance(old, list) and isinstance(now, list) and (len(old) == len(now) or may_grow):
        return differences(dict(enumerate(old)), dict(enumerate(now)), path)
    return [] if old == now else [f"{path}: {old!r} became {now!r}"]


def parsed(tables):
    def cell(value):
        return json.loads(value) if isinstance(value, str) and value.startswith("{") else value

    return {name: [list(map(cell, row)) for row in rows] for name, rows in tables.items()}


def assert_unchanged(old, now):
    found = differences(old, now)
    assert not found, "\n".join(found)


def deactivation_that_just_fits(name):
    """NATS takes this request, but not the event that announces its result."""
    data = {"request_id": "r", "action": "deactivate", "submission_id": name, "reason": ""}
    event = {"specversion": "1.0", "id": "w", "source": "t", "type": "action.requested", "data": data}
    event["time"] = datetime.now(UTC).isoformat()
    return mutated(event, ("data", "reason"), "x" * (2**20 - len(json.dumps(event))))


async def test_a_home_of_0_1_0_opens_whole(release, settings, tiny_model, endpoints, tmp_path):
    settings = settings.model_copy(update=TUNING)
    async with released(release, settings) as yard:
        model = await submit(yard, tiny_model, generation_params=QUICK)
        a, b = await endpoints.deploy(yard, "a", "b")
        app = {"Authorization": f"Bearer {(await yard.post('/keys', {'name': 'app', 'role': 'app'}))['key']}"}
        voted, waiting = [await yard.post("/battles", HELLO, headers=app) for _ in range(2)]
        sides = await yard.post(f"/battles/{voted['battle_id']}/vote", {"winner": "a", "voter": 7}, headers=app)
        for name in sides.values():
            await yard.until(name, lambda record: record["num_battles"] == 1)
        await yard.settled(model)
        await yard.act(b, "teardown")
        await yard.until_events("submission.torndown")
        before = {name: await yard.record(name) for name in (model, a, b)}
        preferences = await yard.get("/preferences")
        replayed = settings.model_copy(update={"home": tmp_path / "replayed"})
        await replay(from_stream(yard.bus), replayed)
    # The rater enters the lengths of old votes when it starts.
    without_cells = await contents(replayed) | {"cells": []}
    assert without_cells == await contents(settings), "a released history gives the released result"

    async with running(settings) as yard:
        await yard.until_logged(model, "The predictor is serving again")
        for name, old in before.items():
            now = await yard.record(name)
            assert {field: now[field] for field in old} | {"logs": now["logs"][: len(old["logs"])]} == old
        assert await yard.get("/preferences") == preferences
        assert [
            battle["sides"] for battle in (await yard.get("/battles", params={"submission": sides["a"]}))["battles"]
        ] == [sides]
        controlled = await yard.get("/leaderboard", params={"control": "length"})
        assert controlled[sides["a"]]["celo_rating"] > controlled[sides["b"]]["celo_rating"]
        assert [(await yard.post(f"/arenas/{name}"))["margin"] for name in ("main", "new")] == [0, 15]
        assert "model_output" in await yard.post(f"/models/{model}/chat", HELLO, headers=app)
        assert await yard.post(f"/battles/{waiting['battle_id']}/vote", {"winner": "b"}, headers=app)
        await assert_replay_equals_database(yard, settings, tmp_path / "later")


async def champions_replies(yard, app):
    """Seeded samples through both chat routes. The long chat is cut to the limit on input."""
    replies = []
    for seed, message in enumerate(["Hello there", "Tell me three things.", "And then? " * 400] * 2):
        chat = {"chat_history": [{"sender": "user", "message": message}], "seed": seed}
        reply = await yard.post("/models/champion/chat", chat, headers=app)
        request = {"model": "champion", "messages": [{"role": "user", "content": message}], "seed": seed}
        completion = await yard.post("/v1/chat/completions", request, headers=app)
        replies.append([reply["model_output"], completion["choices"][0], completion["usage"]])
    return replies


async def test_a_home_of_0_2_0_opens_whole_and_its_champion_answers_as_it_did(settings, endpoints, tmp_path):
    async def read_everything():
        names = list(await yard.get("/models/"))
        paths = ["/arenas", "/keys", "/engines"]
        paths += [f"{path}?arena={arena}" for path in ("/leaderboard", "/preferences") for arena in ("main", "support")]
        paths += [path for name in names for path in (f"/models/{name}", f"/models/{name}/ratings")]
        paths += [f"/battles?submission={name}" for name in names]
        return {path: await yard.get(path) for path in paths}

    async def has_counted(names, votes):
        return sum([(await yard.record(name))["num_battles"] for name in names]) == 2 * votes

    settings = settings.model_copy(update=TUNING)
    release = unpack("0.2.0", tmp_path / "release")
    # Its config names the end of a turn. Where only the template does, 0.2.0's replies ran on past it.
    folder = tiny.save(tmp_path / "champion", tiny.model(eos_token_id=[1, 3]))
    support = {"arena": "support"}
    async with released(release, settings) as yard:
        app, revoked = await yard.key("app", "app"), await yard.key("revoked", "app")
        await yard.post("/keys/revoked/revoke")
        await yard.settled(champion := await submit(yard, folder))
        rival, removed = await endpoints.deploy(yard, "rival", "removed")
        await yard.act(removed, "teardown")
        for person in range(6):
            await yard.vote_for("I am rival." if person % 2 else "nothing that is said", person, headers=app)
        waiting = await yard.post("/battles", HELLO, headers=app)

        # In another arena, votes pass the title and retire the loser, by that version's rules.
        await yard.post("/arenas/support")
        loser, winner = await endpoints.deploy(yard, "loser", "winner", **support)
        votes = 0
        while await yard.vote_for("I am winner.", f"person {votes}", params=support):
            votes += 1
        await yard.until(winner, lambda record: record["champion"])
        await eventually(lambda: has_counted([champion, rival, loser, winner], 6 + votes))
        await yard.until_logged(removed, "Torn down")

        replies = await champions_replies(yard, app)
        before = await read_everything()
    assert {choice["finish_reason"] for _, choice, _ in replies} == {"stop", "length"}, "both limits are in play"
    assert [before[f"/models/{name}"]["status"] for name in (loser, removed)] == ["inactive", "torndown"]

    async with running(settings) as yard:
        await yard.until_logged(champion, "The predictor is serving again")
        assert_unchanged(before, await read_everything())
        assert_unchanged(replies, await champions_replies(yard, app))
        assert await yard.champion_says(params=support) == "I am winner."
        assert (await yard.http.get("/v1/models", headers=revoked)).status_code == 401
        # A replay also fills in the fields that 0.2.0 did not have.
        assert_unchanged(*map(parsed, await live_and_replayed(yard, settings, tmp_path / "replay")))

        await yard.post(f"/battles/{waiting['battle_id']}/vote", {"winner": "tie", "voter": "late"}, headers=app)
        await eventually(lambda: has_counted([champion, rival], 7))
        await assert_released_client_reads(release, yard)


async def test_a_home_that_bad_events_had_stopped_heals(release, settings, endpoints, tmp_path):
    async def spoil(subject, name, path, value):
        await yard.bus.jetstream.publish(
            subject, mutated(as_json(examples(name, name, settings)[subject]), path, value)
        )

    settings = settings.model_copy(update=TUNING)
    async with released(release, settings) as yard:
        rated, future, wordy, timed = await endpoints.deploy(yard, "rated", "future", "wordy", "timed")
        await spoil("action.requested", future, ("time",), "2999-01-01T00:00:00Z")
        await yard.bus.jetstream.publish("action.requested", deactivation_that_just_fits(wordy))
        await spoil("score.rating", rated, ("data", "rating", "battles"), 10**400)
        await yard.until(wordy, lambda record: record["status"] == "inactive")
        function = {"url": f"http://127.0.0.1/{'é' * 200}/v1", "model": "long"}
        await yard.bus.jetstream.publish(events.SubmissionRequested.TYPE, json.dumps(function).encode())

        async def has_five():
            return len(await yard.get("/models/")) == 5

        await eventually(has_five)
        await spoil("score.latency", timed, ("data", "latencies", 0, "batch_size"), 10**400)
        assert (await yard.http.get("/leaderboard")).status_code == 500

    async with running(settings) as yard:
        [new] = await endpoints.deploy(yard, "new")
        assert list(await yard.get("/models/")) == [rated, future, wordy, timed, new]
        assert await yard.get("/leaderboard") and await yard.post("/battles", HELLO) and await yard.get("/readyz")
        assert datetime.fromisoformat((await yard.record(future))["status_since"]) < datetime.now(UTC)
        await assert_replay_equals_database(yard, settings, tmp_path / "replay")


async def test_the_released_client_reads_an_uploaded_models_record(release, settings, tmp_path):
    folder = write_folder(tmp_path / "mine", {"config.json": b"{}", "model.safetensors": b"weights"})
    async with running(settings, CONTROL) as yard, developer(yard, "ann", upload_quota_gb=1) as ann:
        await ann.submit_folder(folder)
        await assert_released_client_reads(release, yard)
