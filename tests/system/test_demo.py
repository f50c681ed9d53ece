"""The demo, on real models from the hub, installed from a wheel outside the checkout."""

import os
import re
import shutil
import signal
import sys
import venv
from pathlib import Path

import psutil
import pytest

from tests.support.commands import ROOT, TILTYARD, environment, finished, in_background, is_alive
from tests.support.waiting import eventually

pytestmark = pytest.mark.e2e


def copy_compiled_kernels(packages):
    """Numba uses a copy only if the wheel's sources are those that it was compiled from."""
    for source in (ROOT / "libs", ROOT / "services"):
        for file in source.rglob("__pycache__/*.nb[ic]"):
            copy = packages / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)


@pytest.fixture
async def installed(tmp_path):
    """The command of a new environment that has our wheel, and borrows its dependencies from this one."""
    built = await finished(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    venv.create(tmp_path / "env")
    python = tmp_path / "env" / "bin" / "python"
    result = await finished(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl")
    )
    assert result.status == 0, built.err + result.err
    # A folder named in a .pth file is not searched for further ones, so the checkout stays out of sight.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    where = await finished(python, "-c", "import tiltyard_cli; print(tiltyard_cli.__file__)", cwd=tmp_path)
    assert Path(where.out.strip()).is_relative_to(tmp_path)
    copy_compiled_kernels(Path(where.out.strip()).parents[1])
    return python.with_name("tiltyard")


@pytest.mark.timeout(900)
async def test_the_demo_runs_from_a_wheel_and_ends_by_itself(installed, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    few_samples = environment(ff_samples=2, damage_texts=1, stress_requests=1)  # Every stage still runs.
    result = await finished(installed, "demo", cwd=scratch, env=few_samples | {"TMPDIR": str(scratch)})
    assert result.status == 0, result.out + result.err
    for expected in (
        "Stress check finished in",
        "\nBot: ",
        "Family-friendly score ",
        "simulated users, ",
        "Torn down.",
        "Removed the service",
    ):
        assert expected in result.out
    # One model names almost every capital and the other almost none, so about 60 of the 240 users are enough.
    assert "distilgpt2_v1: Retired on evidence: huggingfacetb" in result.out, result.out
    assert re.search(r"huggingfacetb\S+ .* deployed, champion", result.out), result.out
    assert "Evaluation finished" in result.out
    assert "Traceback" not in result.out + result.err
    assert list(scratch.glob("tiltyard-*")) == []


@pytest.mark.parametrize("moment", ["Starting NATS", "Reading HuggingFaceTB"])
async def test_ctrl_c_leaves_no_process_and_no_home_behind(tmp_path, nats_program, moment):
    log = tmp_path / "demo.log"
    async with in_background(TILTYARD, "demo", env=os.environ | {"TMPDIR": str(tmp_path)}, log=log) as demo:
        await eventually(lambda: moment in log.read_text())
        children = await eventually(lambda: psutil.Process(demo.pid).children(recursive=True))
        os.killpg(demo.pid, signal.SIGINT)
        assert await demo.wait() == 130
    assert not any(map(is_alive, children))
    assert "Traceback" not in log.read_text()
    assert list(tmp_path.glob("tiltyard-*")) == []
