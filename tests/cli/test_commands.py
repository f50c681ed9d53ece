"""The commands against `tiltyard up`, as a user types them."""

import json
import os
import signal
import sys

import psutil
import pytest

from tests.support.commands import ROOT, TILTYARD, environment, finished, in_background, is_alive
from tests.support.installation import predictors
from tests.support.waiting import eventually


async def test_help_imports_nothing_heavy():
    result = await finished(sys.executable, "-X", "importtime", "-m", "tiltyard_cli", "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert result.status == 0 and "submit" in result.out and "typer" in imported
    assert not imported & {"torch", "transformers", "sqlalchemy", "fastapi", "faststream", "numpy"}


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["list"], {}, "Start it with `tiltyard up`"),
        (["list"], {"prot": 1}, "did you mean 'TILTYARD_PORT'"),
        (["run", "quantiser"], {}, "did you mean 'quantizer'"),
        (["run", "quantizer"], {}, "Set TILTYARD_NATS_URL"),
        (["up", "--port", "0"], {"artifact_url": "ftp://x"}, "TILTYARD_ARTIFACT_URL should be"),
    ],
)
async def test_a_failure_is_one_plain_line(tmp_path, nats_program, arguments, settings, message):
    result = await finished(TILTYARD, *arguments, env=environment(home=tmp_path, **settings))
    assert (result.status, result.err.count("\n")) == (1, 1), result.err
    assert message in result.err


@pytest.mark.e2e
async def test_a_working_day_at_the_command_line(tmp_path, nats_program, tiny_model):
    # A random model's long reply would push the first message out of the next prompt.
    env = environment(home=tmp_path, ff_samples=0, profile_requests=0, stress_requests=2, max_output_tokens=16)

    async def tiltyard(*arguments, status=0, **options):
        result = await finished(TILTYARD, *arguments, env=env, **options)
        assert result.status == status, result.err
        return result

    async with in_background(TILTYARD, "up", "--port", "0", env=env, log=tmp_path / "up.log") as up:
        await eventually((tmp_path / "connection.json").exists)
        assert "already running" in (await tiltyard("up", "--port", "0", status=1)).err

        example = await finished(sys.executable, ROOT / "examples" / "publish_submission.py", tiny_model, env=env)
        types = [line.split()[0] for line in example.out.splitlines() if not line.startswith("stage.")]
        assert example.status == 0, example.err
        assert types == [
            *("submission.requested", "submission.accepted", "model.quantized", "model.uploaded"),
            *("service.ready", "stress.passed", "submission.deployed"),
        ]

        old, new = "tiny-llama_v1", "tiny-llama_v2"
        turns = (await tiltyard("chat", old, "--json", stdin="[bold]Hi\n\nAgain\n")).out.splitlines()
        assert len(turns) == 2 and "[bold]Hi" in json.loads(turns[1])["model_input"]

        resubmitted = await tiltyard("resubmit", old, "--set", "temperature=0.8", "--replace", "--wait", "--json")
        assert json.loads(resubmitted.out)["generation_params"]["temperature"] == 0.8
        assert "Stress check finished in" in resubmitted.err
        assert json.loads((await tiltyard("list", "--json")).out) == {old: "inactive", new: "deployed"}
        assert f"Replaced by {new}" in (await tiltyard("show", old)).out
        assert (await tiltyard("teardown", old)).out == f"{old}: torndown\n"
        assert "Torn down" in (await tiltyard("logs", "-f", old)).out

        missing = await tiltyard("submit", "./nowhere", "--wait", status=1, cwd=tmp_path)
        assert f"Cannot read the folder {tmp_path / 'nowhere'}" in missing.err.splitlines()[-1]
        assert "Run 2 begins" in (await tiltyard("redeploy", "nowhere_v1", "--wait", status=1)).err
        assert (await tiltyard("deactivate", new)).out == f"{new}: inactive\n"

        await eventually(lambda: len(predictors(up.pid)) == 1)
        children = psutil.Process(up.pid).children(recursive=True)
        os.killpg(up.pid, signal.SIGINT)
        assert await up.wait() == 0
    assert not any(map(is_alive, children))
    assert not (tmp_path / "connection.json").exists()
    assert "Traceback" not in (tmp_path / "up.log").read_text()
