from contextlib import asynccontextmanager
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
import torch
import transformers

from tiltyard import ModelSubmission
from tiltyard_quantizer.standalone import quantize_alone


@pytest.fixture
def quantize(settings, tmp_path, monkeypatch):
    """The whole pipeline, with its children's work done in this process, which has torch imported already."""

    @asynccontextmanager
    async def in_this_process(build, *arguments):
        instance = resolve_name(f"{build.__module__}:{build.__name__}")(*arguments)

        async def call(method, *arguments):
            return getattr(instance, method.__name__)(*arguments)

        yield SimpleNamespace(call=call)

    async def run(repo, profile="s0", check=False, **changes):
        result = SimpleNamespace(folder=tmp_path / f"out-{len(list(tmp_path.glob('out-*')))}", lines=[])

        async def say(line):
            result.lines.append(line)

        wanted = ModelSubmission(model_repo=str(repo), quantization_profile=profile)
        result.report = await quantize_alone(
            wanted, result.folder, settings.model_copy(update=changes), say, check_damage=check
        )
        return result

    monkeypatch.setattr("tiltyard_process.rpc_client.start_remote", in_this_process)
    return run


def stock(folder):
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(loading.values()), loading
    return model
