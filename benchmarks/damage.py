"""What each profile costs on real models, and what the signed 4-bit scale gains over rounding with absmax/7.5."""

import asyncio
import json
import tempfile
from pathlib import Path

import torch

from benchmarks.reporting import report
from tiltyard import ModelSubmission
from tiltyard.states import Damage
from tiltyard_modeling.loader import load_config, load_tokenizer
from tiltyard_process.settings import Settings, load_settings
from tiltyard_quantizer.quantize.damage import compare_models
from tiltyard_quantizer.source.repository import open_source
from tiltyard_quantizer.standalone import quantize_standalone
from tiltyard_quantizer.tensor_files.headers import read_header
from tiltyard_quantizer.tensor_files.tensors import TensorReader

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")


def _group_size_of(folder: Path) -> int:
    quantization = json.loads((folder / "config.json").read_text())["quantization_config"]
    return int(quantization["config_groups"]["group_0"]["weights"]["group_size"])


async def _measure_plain_rounding(repo: str, q4_folder: Path, group_size: int, settings: Settings) -> Damage:
    """Round the same matrices in the same groups as our q4, with scales stored in the same type."""
    q4_tensors = {name for path in q4_folder.glob("*.safetensors") for name in read_header(path)}
    async with open_source(repo, None, None, settings) as source:
        shards = [await source.base.fetch(name) for name in source.shards]
        original = TensorReader(shards)

        def read_rounded(name: str) -> torch.Tensor:
            weight = original.read(name)
            if f"{name}_scale" not in q4_tensors:
                return weight
            groups = weight.float().view(len(weight), -1, group_size)
            scale = (groups.abs().amax(2, keepdim=True) / 7.5).to(weight.dtype).float().clamp(min=1e-30)
            return ((groups / scale).round().clamp(-8, 7) * scale).flatten(1)

        config = load_config(source.base.folder)
        return compare_models(config, load_tokenizer(q4_folder), original.header, original.read, read_rounded)


async def _discard(line: str) -> None:
    pass


async def _measure(repo: str, root: Path) -> None:
    settings = load_settings()
    kl = {}
    for profile in ("s0", "fp8", "q4"):
        submission = ModelSubmission.model_validate({"model_repo": repo, "quantization_profile": profile})
        result = await quantize_standalone(submission, root / profile, settings, _discard, check_damage=True)
        assert result.damage
        kl[profile] = result.damage.kl_divergence
        figure = f"KL {kl[profile]:.4f}, top-1 agreement {result.damage.top1_agreement:.1%}"
        report(f"{repo} {profile}", figure, "0.005" if profile == "s0" else "", kl[profile] <= 0.005)
    group_size = _group_size_of(root / "q4")
    plain = await _measure_plain_rounding(repo, root / "q4", group_size, settings)
    gain = 1 - kl["q4"] / plain.kl_divergence
    report(
        f"  absmax/7.5 in the same groups of {group_size}",
        f"KL {plain.kl_divergence:.4f}; q4's is {gain:.1%} lower",
        "10%",
        gain >= 0.1,
    )


def main() -> None:
    for repo in MODELS:
        with tempfile.TemporaryDirectory() as root:
            asyncio.run(_measure(repo, Path(root)))
