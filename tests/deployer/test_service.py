import asyncio
import os

from tests.support.installation import running
from tests.support.waiting import eventually


async def test_the_event_loop_goes_on_while_nvidia_smi_runs(settings, tmp_path, monkeypatch):
    """This `nvidia-smi` ends only once the event loop has seen it start."""
    started, seen, program = tmp_path / "started", tmp_path / "seen", tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\ntouch '{started}'\nuntil [ -e '{seen}' ]; do sleep 0.02; done")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    async def watch():
        await eventually(started.exists)
        seen.touch()

    watching = asyncio.create_task(watch())
    async with running(settings, ["gateway", "deployer"]):
        await watching
