import os

import pytest

from tiltyard_process.child import start_child
from tiltyard_process.rpc_client import RemoteObject

SECRET = {
    "TILTYARD_NATS_URL": "nats://bus:4222",
    "tiltyard_admin_key": "secret",
    "AWS_ACCESS_KEY_ID": "secret",
    "AWS_SECRET_ACCESS_KEY": "secret",
    "HF_TOKEN": "secret",
    "OPENAI_API_KEY": "secret",
    "PGPASSWORD": "secret",
    "SSH_AUTH_SOCK": "/run/agent",
    "DATABASE_URL": "postgresql://me:secret@db/yard",
}
ORDINARY = {
    "CUDA_VISIBLE_DEVICES": "0",
    "LD_LIBRARY_PATH": "/opt/cuda/lib",
    "NCCL_DEBUG": "WARN",
    "OMP_NUM_THREADS": "2",
    "TOKENIZERS_PARALLELISM": "true",
    "VLLM_MAX_TOKENS_PER_EXPERT_FP4_MOE": "1",
    "HF_ENDPOINT": "https://hub.invalid",
}


@pytest.mark.slow
async def test_a_child_inherits_ordinary_variables_and_secrets_only_if_it_is_trusted(monkeypatch):
    async def variables_of(**options):
        lines = []
        async with start_child(["env"], on_line=lines.append, **options) as child:
            await child.wait()
        return {line.partition("=")[0] for line in lines}

    for name, value in (SECRET | ORDINARY).items():
        monkeypatch.setenv(name, value)
    given = await variables_of(environment={"PREDICTOR_TOKEN": "its own"})
    assert given >= {*ORDINARY, "PATH", "PREDICTOR_TOKEN"} and given.isdisjoint(SECRET)
    assert await variables_of(trusted=True) >= SECRET.keys()


async def test_a_worker_process_gets_no_secret(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    async with RemoteObject(os.getenv, "AWS_SECRET_ACCESS_KEY", "absent") as value:
        assert await value.call(str.upper) == "ABSENT"
