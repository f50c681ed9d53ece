import os
from itertools import cycle
from types import SimpleNamespace

from tiltyard_arena.stages import WORKERS
from tiltyard_cli.operations.doctor import _run_check, absent_workers
from tiltyard_process.settings import Settings


async def test_a_worker_between_two_requests_for_work_is_not_absent(monkeypatch):
    never, *others = WORKERS.values()
    in_turn = cycle(others)

    async def consumers_info(_):
        return [SimpleNamespace(name=f"{next(in_turn)}-redo", num_waiting=1)]

    monkeypatch.setattr("tiltyard_cli.operations.doctor.LISTENING_PAUSE", 0)
    bus = SimpleNamespace(jetstream=SimpleNamespace(consumers_info=consumers_info))
    assert await absent_workers(bus) == [never]


def program(file, script):
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)


async def test_a_driver_that_is_too_old_for_vllm_is_named(tmp_path, monkeypatch):
    """Scripts stand in for the driver, and for an environment whose torch cannot start CUDA."""
    listing = 'case "$1" in *driver*) echo 550.54.15;; *) echo "0, GPU-1, NVIDIA L4, 23034";; esac'
    program(tmp_path / "bin" / "nvidia-smi", listing)
    program(tmp_path / "bin" / "vllm", "echo 0.35.0")
    program(tmp_path / "bin" / "python3", "echo built for CUDA 13.0; echo RuntimeError: no CUDA; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    finding = await _run_check("vLLM", Settings())
    assert finding.state == "failed"
    assert "vLLM is built for CUDA 13, which needs driver 580 or later, and this one is 550.54.15" in finding.detail


async def test_the_stores_missing_permissions_are_named(settings, s3_url, monkeypatch):
    settings = settings.model_copy(update={"artifact_url": s3_url})
    assert (await _run_check("artifacts", settings)).state == "ok"
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "writer")
    detail = (await _run_check("artifacts", settings)).detail
    assert "s3:GetObject, s3:ListBucket" in detail and "s3:PutObject" not in detail
