"""Runs the quantizer in tests, and reads back what it wrote."""

import asyncio
import json
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tiltyard import ModelSubmission
from tiltyard_process.rpc_client import RemoteObject
from tiltyard_quantizer.pipeline import Pipeline
from tiltyard_quantizer.source.repository import open_source
from tiltyard_quantizer.standalone import quantize_standalone

WEIGHTS = "model.safetensors"
UP_PROJ = "model.layers.1.mlp.up_proj.weight"


class InThisProcess(RemoteObject):
    async def _start(self):
        if not self._running:
            args, kwargs = self._arguments
            self._running = resolve_name(f"{self._build.__module__}:{self._build.__name__}")(*args, **kwargs)

    async def _exchange(self, method, args, kwargs):
        return getattr(self._running, method)(*args, **kwargs)


@pytest.fixture
def quantize(settings, tmp_path, monkeypatch):
    """Run the whole pipeline, with its children's work done in this process, which has torch imported already."""

    async def run(repo, profile="s0", check=False, calibrate=False, **changes):
        result = SimpleNamespace(folder=tmp_path / f"out-{len(list(tmp_path.glob('out-*')))}", lines=[])

        async def log(line):
            result.lines.append(line)

        submission = ModelSubmission(model_repo=str(repo), quantization_profile=profile, calibrate=calibrate)
        result.report = await quantize_standalone(
            submission, result.folder, settings.model_copy(update=changes), log, check_damage=check
        )
        return result

    monkeypatch.setattr("tiltyard_quantizer.pipeline.RemoteObject", InThisProcess)
    return run


def load_with_transformers(folder):
    """Load a model with stock transformers, and require that every weight is used and none is missing."""
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(loading.values()), loading
    return model


def edit_config(**changes):
    def change(folder):
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))

    return change


def edit_tensors(edit):
    def change(folder):
        state = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}
        edit(state)
        save_file(state, folder / WEIGHTS)

    return change


async def store_adapter(folder, settings):
    """Writes an adapter as it would be stored for an engine, and returns that folder."""
    out = folder.with_name(f"{folder.name}-stored")
    async with open_source(str(folder), None, None, settings) as source:
        await Pipeline(source, "s0", out, settings, asyncio.Queue().put).store_adapter()
    return out
