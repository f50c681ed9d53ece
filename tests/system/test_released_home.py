"""Homes that the release's own code has written, taken from the repository's history, open in today's."""

import json
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from tests.support.commands import environment, in_background
from tests.support.databases import assert_replay_equals_database, contents
from tests.support.events import as_json, examples, mutated
from tests.support.installation import CONTROL, HELLO, attached, running
from tests.support.release import assert_released_client_reads
from tests.support.uploads import developer, write_folder
from tests.support.waiting import eventually
from tiltyard import events
from tiltyard_auth.credentials import Connection
from tiltyard_cli.operations.replay import from_stream, replay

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
    async with in_background(*command, env=env, log=settings.home.with_name("release.log")):
        await eventually((settings.home / "connection.json").exists)
        async with attached(Connection.model_validate_json((settings.home / "connection.json").read_text())) as yard:
            assert "under_floor" not in json.dumps(await yard.get("/openapi.json")), "this is not the released code"
            yield yard


def deactivation_that_just_fits(name):
    """NATS takes this request, but not the event that announces its result."""
    data = {"request_id": "r", "action": "deactivate", "submission_id": name, "reason": ""}
    event = {"specversion": "1.0", "id": "w", "source": "t", "type": "action.requested", "data": data}
    event["time"] = datetime.now(UTC).isoformat()
    return mutated(event, ("data", "reason"), "x" * (2**20 - len(json.dumps(event))))


async def test_a_released_home_opens_whole(release, settings, tiny_model, endpoints, tmp_path):
    settings = settings.model_copy(update=TUNING)
    async with released(release, settings) as yard:
        model = await yard.submit(tiny_model)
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
