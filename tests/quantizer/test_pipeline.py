"""Trouble with the hub, the disk and the process."""

import asyncio
import json
import os

import pytest

from tests.support import tiny
from tests.support.commands import TILTYARD, environment, finished, in_background
from tests.support.waiting import eventually
from tiltyard.errors import TransientError


@pytest.fixture
def sharded(tmp_path, hub):
    source = tiny.save(tmp_path / "model", max_shard_size="200KB")
    hub.push("team/model", source)
    return sorted(source.glob("*.safetensors"))


def content(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("fault", ["stall", 429, "cut", "corrupt"])
async def test_a_fault_ends_in_the_right_artifact_without_fetching_finished_files_again(quantize, hub, sharded, fault):
    hub.faults[sharded[-1].name] = [fault]
    result = await quantize("team/model", hub_timeout=2)
    assert content(result.folder) == content((await quantize(sharded[0].parent)).folder)
    assert sum("Retrying" in line for line in result.lines) == 1
    copies = [hub.sent[shard.name] / shard.stat().st_size for shard in sharded]
    assert copies == [1] * (len(sharded) - 1) + [2 if fault == "corrupt" else 1]


async def test_quantizing_goes_on_while_a_later_shard_is_still_on_its_way(quantize, hub, sharded, tmp_path):
    hub.faults[sharded[-1].name] = ["stall"]
    work = asyncio.create_task(quantize("team/model"))
    await eventually(lambda: len(list(tmp_path.glob(".out-0.partial-*/model-*"))) == len(sharded) - 1)
    work.cancel()
    await asyncio.wait([work])
    assert list(tmp_path.glob("*out-*")) == []


async def test_a_full_disk_leaves_nothing(quantize, tiny_model, tmp_path, monkeypatch):
    def write_until_full(descriptor, data, offset):
        if offset > 100_000:
            raise OSError(28, os.strerror(28))
        return real(descriptor, data, offset)

    real = os.pwrite
    monkeypatch.setattr(os, "pwrite", write_until_full)
    with pytest.raises(TransientError, match="No space left on device"):
        await quantize(tiny_model, attempts=2)
    assert list(tmp_path.glob("*out-*")) == []


@pytest.mark.slow
async def test_a_kill_leaves_nothing_that_looks_complete_and_the_next_run_finishes(hub, sharded, tmp_path):
    hub.faults[sharded[-1].name] = ["stall"]
    env = environment(home=tmp_path, cache_dir=tmp_path / "cache")
    out = tmp_path / "out"
    command = ["quantize", "https://huggingface.co/team/model", out, "--profile", "Q4", "--no-check"]
    async with in_background(TILTYARD, *command, env=env, log=tmp_path / "log") as process:
        await eventually(lambda: "Wrote shard 1" in (tmp_path / "log").read_text())
        process.kill()
    assert not out.exists() and not list(tmp_path.glob(".out.partial-*/config.json"))
    (file := tmp_path / "same.yaml").write_text("model_repo: team/model\nquantization_profile: q4\n")
    result = await finished(TILTYARD, "quantize", file, out, "--no-check", "--json", env=env)
    assert (result.status, json.loads(result.out)["profile"], hub.sent[sharded[0].name]) == (
        0,
        "q4",
        sharded[0].stat().st_size,
    )
    assert [path.name for path in tmp_path.glob("*out*")] == ["out"]
    assert "not an empty folder" in (await finished(TILTYARD, *command, env=env)).err
