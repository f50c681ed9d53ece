"""What each profile costs on real models, and what the signed 4-bit scale gains over rounding with absmax/7.5."""

import asyncio
import json
import tempfile
from pathlib import Path

import torch

from benchmarks.reporting import report
from tiltyard import ModelSubmission
from tiltyard.records import Damage
from tiltyard_modeling.loader import load_config, load_tokenizer
from tiltyard_quantizer.quantize.damage import Shards, compare
from tiltyard_quantizer.source.repository import open_source
from tiltyard_quantizer.standalone import quantize_alone
from tiltyard_settings import Settings, load_settings

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")


async def _plain_rounding(repo: str, q4: Path, settings: Settings) -> tuple[Damage, int]:
    """The same matrices and group size as our q4, with scales stored in the same type."""
    quantization = json.loads((q4 / "config.json").read_text())["quantization_config"]
    group, ours = (
        quantization["config_groups"]["group_0"]["weights"]["group_size"],
        Shards(list(q4.glob("*.safetensors"))),
    )
    async with open_source(repo, None, None, settings) as source:
        original = Shards([await source.base.fetch(name) for name in source.shards])

        def rounded(name: str) -> torch.Tensor:
            weight = original.read(name)
            if f"{name}_scale" not in ours.header:
                return weight
            groups = weight.float().view(len(weight), -1, group)
            scale = (groups.abs().amax(2, keepdim=True) / 7.5).to(weight.dtype).float().clamp(min=1e-30)
            return ((groups / scale).round().clamp(-8, 7) * scale).flatten(1)

        return compare(
            load_config(source.base.folder), load_tokenizer(q4), original.header, original.read, rounded
        ), group


async def _measure(repo: str, root: Path) -> None:
    settings, kl = load_settings(), {}
    for profile in ("s0", "fp8", "q4"):
        wanted = ModelSubmission.model_validate({"model_repo": repo, "quantization_profile": profile})
        damage = (
            await quantize_alone(wanted, root / profile, settings, asyncio.Queue[str]().put, check_damage=True)
        ).damage
        assert damage
        kl[profile], figure = (
            damage.kl_divergence,
            f"KL {damage.kl_divergence:.4f}, top-1 agreement {damage.top1_agreement:.1%}",
        )
        report(f"{repo} {profile}", figure, "0.005" if profile == "s0" else "", kl[profile] <= 0.005)
    plain, group = await _plain_rounding(repo, root / "q4", settings)
    gain = 1 - kl["q4"] / plain.kl_divergence
    report(
        f"  absmax/7.5 in the same groups of {group}",
        f"KL {plain.kl_divergence:.4f}; q4's is {gain:.1%} lower",
        "10%",
        gain >= 0.1,
    )


def main() -> None:
    for repo in MODELS:
        with tempfile.TemporaryDirectory() as root:
            asyncio.run(_measure(repo, Path(root)))
