"""Calibrated 4 bits against plain `q4`, and against llm-compressor's GPTQ with the same groups and tokens.

LLM_COMPRESSOR_PYTHON names the Python of an environment that has llm-compressor. SIZES picks among the three models.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import Measurement, measure_command
from benchmarks.reporting import report
from tiltyard.states import Damage
from tiltyard_process.settings import load_settings
from tiltyard_quantizer.calibrate.text import load_calibration_text
from tiltyard_quantizer.calibrate.token_rows import token_rows
from tiltyard_quantizer.quantize.damage import MAX_TEXTS, measure_damage
from tiltyard_quantizer.quantize.model_files import ModelFiles
from tiltyard_quantizer.quantize.schemes import Scheme
from tiltyard_quantizer.source.repository import open_source
from tiltyard_quantizer.tensor_files.headers import read_header

WEIGHTS = "model.safetensors"
SHALLOW_LAYERS = 6
LLM_COMPRESSOR_SCRIPT = """
import json, sys
import datasets, torch, transformers
from llmcompressor import oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
source, out, rows_file, group_size = sys.argv[1:]
rows = json.load(open(rows_file))
weights = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": int(group_size)}
recipe = GPTQModifier(config_groups={"all": {"targets": ["Linear"], "weights": weights}}, ignore=["lm_head"])
text = datasets.Dataset.from_dict({"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]})
dtype = "bfloat16" if torch.cpu.get_capabilities().get("avx512_bf16") else "float32"  # Emulating it takes hours.
model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype)
oneshot(model=model, dataset=text, recipe=recipe, num_calibration_samples=len(rows), max_seq_length=len(rows[0]))
model.save_pretrained(out, save_compressed=True)
"""


def _quantize(model: Path, root: Path, *options: str) -> Measurement:
    command = [sys.executable, "-m", "tiltyard_cli", "quantize", model, root / "out", "--no-check", *options]
    return measure_command(command, root)


def _scheme_of(artifact: Path) -> Scheme:
    [group] = json.loads((artifact / "config.json").read_text())["quantization_config"]["config_groups"].values()
    packed = [name.removesuffix("_packed") for name in read_header(artifact / WEIGHTS) if name.endswith("_packed")]
    return Scheme("q4", group["weights"]["group_size"], frozenset(packed))


def _report_result(what: str, model: Path, root: Path, cost: Measurement) -> float:
    """Every artifact is measured by the damage report. Returns its KL divergence."""
    files = ModelFiles(model, model, {model / WEIGHTS: root / "out" / WEIGHTS}, text_only=False)
    damage = measure_damage(files, _scheme_of(root / "out"), MAX_TEXTS)
    assert isinstance(damage, Damage), damage
    quality = f"KL {damage.kl_divergence:.4f}, top-1 agreement {damage.top1_agreement:.1%}"
    report(f"  {what}", f"{quality}, {cost.seconds:.0f} s, {cost.megabytes:,.0f} MB")
    return damage.kl_divergence


def _report_depth(model: Path, root: Path, whole: Measurement) -> None:
    shallow = root / "shallow"
    shallow.mkdir()
    for path in model.iterdir():
        if path.name != "config.json":
            (shallow / path.name).symlink_to(path)
    config = json.loads((model / "config.json").read_text())
    (shallow / "config.json").write_text(json.dumps(config | {"num_hidden_layers": SHALLOW_LAYERS}))
    ratio = whole.megabytes / _quantize(shallow, root, "--calibrate").megabytes
    what = f"  Peak memory with {config['num_hidden_layers']} layers, over that with {SHALLOW_LAYERS}"
    report(what, f"{ratio:.2f}", "1.1", ratio <= 1.1)


def _compare(model: Path, root: Path, *, headline: bool) -> None:
    plain = _report_result("Plain q4", model, root, _quantize(model, root, "--profile", "q4"))
    group_size = _scheme_of(root / "out").group_size
    cost = _quantize(model, root, "--calibrate")
    share = _report_result(f"Calibrated, in groups of {group_size}", model, root, cost) / plain
    report("  Its KL over plain q4's", f"{share:.2f}", "0.5" if headline else "", share <= 0.5)
    if headline:
        _report_depth(model, root, cost)
    if python := os.environ.get("LLM_COMPRESSOR_PYTHON"):
        (root / "rows.json").write_text(json.dumps(token_rows(model, model, load_calibration_text(load_settings()))))
        command = [python, "-c", LLM_COMPRESSOR_SCRIPT, model, root / "out", root / "rows.json", group_size]
        _report_result("llm-compressor's GPTQ", model, root, measure_command(command, root))


async def _measure(size: str) -> None:
    repo = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    print(repo)
    async with open_source(repo, None, None, load_settings()) as source:
        for name in (*source.small_files, *source.shards):
            await source.base.fetch(name)
        with tempfile.TemporaryDirectory() as root:
            _compare(source.base.folder, Path(root), headline=size == "135M")


def main() -> None:
    for size in os.environ.get("SIZES", "135M 360M 1.7B").split():
        asyncio.run(_measure(size))
