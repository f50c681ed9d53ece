"""What an earlier version admitted keeps the parameters that it was rated with, in the database and in a replay."""

import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import asynccontextmanager

import pytest

from tests.support.commands import ROOT, environment, in_background
from tests.support.databases import assert_replay_equals_database
from tests.support.installation import HELLO, WITH_FUNCTIONS, attached, running
from tests.support.waiting import eventually
from tiltyard.presets import PRESET_PARAMETERS
from tiltyard_clients.credentials import Connection

TUNING = {"function_hosts": "127.0.0.1", "ff_samples": 0, "profile_requests": 0, "stress_requests": 1}
ONE_LINE = (["\n"], 8, 1024, 64)


@asynccontextmanager
async def earlier_version(commit, settings):
    archive = subprocess.run(["git", "archive", commit, "libs", "services"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone that has the commit {commit}")
    code = settings.home.with_name("code")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(code, filter="data")
    env = environment(home=settings.home, cache_dir=settings.cache_dir, cpu_kernels=False, **TUNING)
    env["PYTHONPATH"] = os.pathsep.join(str(code / part) for part in ("libs", "services"))
    async with in_background(sys.executable, "-m", "tiltyard_cli", "up", "--port", "0", env=env, log=code / "up.log"):
        await eventually((file := settings.home / "connection.json").exists)
        async with attached(Connection.model_validate_json(file.read_text())) as yard:
            yield yard


@pytest.mark.parametrize(("commit", "has_presets"), [("502b368", False), ("4cd2329", True)], ids=["0.1.0", "0.2.0"])
async def test_stored_submissions_keep_their_values(commit, has_presets, settings, tiny_model, endpoints, tmp_path):
    async def lengths():
        records = [await yard.record(name) for name in await yard.get("/models/")]
        return [tuple(record["generation_params"][name] for name in PRESET_PARAMETERS) for record in records]

    async def has_all():
        return len(await yard.get("/models/")) == len(rated_with)

    model = {"model_repo": str(tiny_model), "quantization_profile": "none"}
    endpoints.behaviour["m"] = "One.\nTwo."
    rated_with = [(["\n"], 1, 1024, 64), ONE_LINE]
    async with earlier_version(commit, settings) as yard:
        [function] = await endpoints.deploy(yard, "m")
        too_long = {"url": endpoints.url, "model": "m", "generation_params": {"max_output_tokens": 600}}
        assert (await yard.http.post("/models/submit_function", json=too_long)).status_code == 422
        await yard.bus.jetstream.publish("submission.requested", json.dumps(model).encode())  # It has no parameters.
        await eventually(has_all)
        if has_presets:
            await yard.post("/models/submit", model | {"preset": "assistant"})
            rated_with.append(([], 1, 4096, 512))
        assert await lengths() == rated_with

    async with running(settings, WITH_FUNCTIONS, **TUNING) as yard:
        [new] = await endpoints.deploy(yard, "m")
        assert (await yard.post(f"/models/{new}/chat", HELLO))["model_output"] == "One.\nTwo."
        await yard.act(function, "redeploy")
        await yard.settled(function)
        assert (await yard.post(f"/models/{function}/chat", HELLO))["model_output"] == "One."
        assert endpoints.requests[-1][0]["max_tokens"] == 64
        assert (await lengths())[:-1] == rated_with
        await assert_replay_equals_database(yard, settings, tmp_path / "replay")
