"""`tiltyard quantize --no-check` on random weights in Mistral-Nemo's shapes, against `cp` and llm-compressor.

Times are of whole commands, start-up included, with the input in the page cache. LLM_COMPRESSOR_PYTHON names the Python
of an environment that has llm-compressor, which needs an older transformers than ours.
"""

import json
import math
import os
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import tokenizers
import torch
import transformers

from benchmarks.commands import Measurement, measure_command
from benchmarks.reporting import report
from tiltyard_quantizer.tensor_files.headers import Header, TensorInfo, total_size
from tiltyard_quantizer.tensor_files.tensors import write_tensors

SEED = 2026
REPEATS = 3
WEIGHTS_PER_BLOCK = 2**24
NEMO = {
    "hidden_size": 5120,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
SIZES = {"tenth": (1, 2560), "half": (3, 65536), "whole": (6, 131072)}
"""Each size gives the layers and the vocabulary. The whole has Nemo's vocabulary, and 6 of its 40 layers."""
LLM_COMPRESSOR_SCRIPT = """
import sys
from llmcompressor import model_free_ptq
source, out, scheme = sys.argv[1:]
model_free_ptq(source, out, scheme=scheme, ignore=["lm_head", "model.embed_tokens"], max_workers=2, device="cpu")
"""


def _write_model(folder: Path, layers: int, vocabulary: int) -> int:
    """Write a model of random weights, and return their size in bytes."""
    config = transformers.AutoConfig.for_model(
        "mistral", **NEMO, num_hidden_layers=layers, vocab_size=vocabulary, dtype="bfloat16"
    )
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    header = {name: TensorInfo("BF16", tuple(parameter.shape)) for name, parameter in model.named_parameters()}
    config.architectures = ["MistralForCausalLM"]
    config.save_pretrained(folder)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(vocabulary)}, "0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    _write_random_weights(folder, header)
    return total_size(header)


def _write_random_weights(folder: Path, header: Header) -> None:
    generator = torch.Generator().manual_seed(SEED)

    def random_blocks(name: str) -> Iterator[torch.Tensor]:
        count = math.prod(header[name].shape)
        for start in range(0, count, WEIGHTS_PER_BLOCK):
            yield torch.randn(min(WEIGHTS_PER_BLOCK, count - start), generator=generator) * 0.02

    # Two shards, so that llm-compressor, which gives each worker a file, can use both cores.
    names = list(header)
    middle = len(names) // 2
    weight_map: dict[str, str] = {}
    for number, shard_names in enumerate([names[:middle], names[middle:]], 1):
        path = folder / f"model-{number:05}-of-00002.safetensors"
        write_tensors(path, {name: header[name] for name in shard_names}, random_blocks)
        weight_map |= dict.fromkeys(shard_names, path.name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def _quantize(root: Path, model: str, profile: str, *, first: bool = False) -> Measurement:
    if first:
        shutil.rmtree(root / "cache", ignore_errors=True)
    command = [sys.executable, "-m", "tiltyard_cli", "quantize", root / model, root / "out"]
    return measure_command([*command, "--profile", profile, "--no-check"], root)


def _summarize(measurements: list[Measurement]) -> Measurement:
    """Take the median time and the largest memory."""
    seconds = statistics.median(measurement.seconds for measurement in measurements)
    return Measurement(seconds, max(measurement.megabytes for measurement in measurements))


def _measure_whole_model(root: Path) -> dict[str, Measurement]:
    _quantize(root, "tenth", "s0")  # Numba compiles the kernels once for an installation.
    measurements = defaultdict(list)
    for _ in range(REPEATS):
        measurements["cp"].append(measure_command(["cp", "-R", root / "whole", root / "out"], root))
        measurements["s0, first"].append(_quantize(root, "whole", "s0", first=True))
        for profile in ("s0", "q4", "fp8"):
            measurements[profile].append(_quantize(root, "whole", profile))
    results = {name: _summarize(repeats) for name, repeats in measurements.items()}
    results["q4, first"] = _quantize(root, "whole", "q4", first=True)
    return results


def _report_speed(results: dict[str, Measurement], size: int) -> None:
    print('"first" is the first model of its architecture and shape, for which preflight imports transformers.')
    for name, result in results.items():
        report(name, f"{result.seconds:.2f} s, {size / result.seconds / 1e9:.2f} GB/s, {result.megabytes:.0f} MB")
    for name in ("s0", "s0, first"):
        ratio = results[name].seconds / results["cp"].seconds
        report(f"{name}, against cp", f"{ratio:.2f} times as long", "1.5", ratio <= 1.5)


def _report_memory(root: Path, results: dict[str, Measurement]) -> None:
    for name, first in [("s0, first", True), ("s0", False)]:
        small = _quantize(root, "tenth", "s0", first=first).megabytes
        large = results[name].megabytes
        figure = f"{large:.0f} MB, and {small:.0f} MB on a tenth the size"
        report(f"Peak memory of {name}", figure, "under 600", large < 600)


def _report_scaling(root: Path, results: dict[str, Measurement], sizes: dict[str, int]) -> None:
    def median_seconds(model: str) -> float:
        return _summarize([_quantize(root, model, "s0") for _ in range(REPEATS)]).seconds

    _quantize(root, "half", "s0")  # It fills preflight's cache.
    tenth = median_seconds("tenth")
    half = median_seconds("half")
    whole = results["s0"].seconds
    first_slope = (half - tenth) / (sizes["half"] - sizes["tenth"])
    second_slope = (whole - half) / (sizes["whole"] - sizes["half"])
    figure = f"{tenth:.2f}, {half:.2f}, {whole:.2f} s"
    figure += f"; each further GB {first_slope * 1e9:.2f} s, then {second_slope * 1e9:.2f} s"
    report("s0 on the tenth, the half and the whole", figure)


def _report_llm_compressor(root: Path, results: dict[str, Measurement]) -> None:
    python = os.environ.get("LLM_COMPRESSOR_PYTHON")
    if not python:
        print("LLM_COMPRESSOR_PYTHON is not set, so that comparison is skipped.")
        return
    for profile, scheme, target in [("s0", "W8A16", 10), ("q4", "W4A16", 3)]:
        baseline = measure_command([python, "-c", LLM_COMPRESSOR_SCRIPT, root / "whole", root / "out", scheme], root)
        report(f"llm-compressor {scheme}, run once", f"{baseline.seconds:.1f} s, {baseline.megabytes:.0f} MB")
        for name in (profile, f"{profile}, first"):
            ratio = baseline.seconds / results[name].seconds
            report(f"{name}, against it", f"{ratio:.1f} times as fast", str(target), ratio >= target)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        sizes = {name: _write_model(root / name, *shape) for name, shape in SIZES.items()}
        inputs = ", ".join(f"{name} {size / 1e9:.2f} GB" for name, size in sizes.items())
        print(f"Seed {SEED}; medians of {REPEATS}. Inputs: {inputs}")
        results = _measure_whole_model(root)
        _report_speed(results, sizes["whole"])
        _report_memory(root, results)
        _report_scaling(root, results, sizes)
        _report_llm_compressor(root, results)
