"""`tiltyard quantize --no-check` on random weights in Mistral-Nemo's shapes, against `cp` and llm-compressor.

Times are of whole commands, start-up included, with the input in the page cache. LLM_COMPRESSOR_PYTHON names the Python
of an environment that has llm-compressor, which needs an older transformers than ours.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import tokenizers
import torch
import transformers

from benchmarks.reporting import report
from tiltyard_quantizer.tensor_files.headers import Entry
from tiltyard_quantizer.tensor_files.tensors import write_tensors

SEED = 2026
REPEATS = 3
NEMO = {
    "hidden_size": 5120,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
SIZES = {"tenth": (1, 2560), "half": (3, 65536), "whole": (6, 131072)}
"""Layers and vocabulary. The whole has Nemo's vocabulary, and 6 of its 40 layers."""
PEER = """
import sys
from llmcompressor import model_free_ptq
source, out, scheme = sys.argv[1:]
model_free_ptq(source, out, scheme=scheme, ignore=["lm_head", "model.embed_tokens"], max_workers=2, device="cpu")
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float


def _write_model(folder: Path, layers: int, vocabulary: int) -> int:
    config = transformers.AutoConfig.for_model(
        "mistral", **NEMO, num_hidden_layers=layers, vocab_size=vocabulary, dtype="bfloat16"
    )
    with torch.device("meta"):
        shapes = {
            name: Entry("BF16", tuple(p.shape))
            for name, p in transformers.AutoModelForCausalLM.from_config(config).named_parameters()
        }
    config.architectures = ["MistralForCausalLM"]
    config.save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(vocabulary)}, "0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    chance = torch.Generator().manual_seed(SEED)

    def blocks(name: str) -> Iterator[torch.Tensor]:
        count = shapes[name].size // 2
        return (torch.randn(min(2**24, count - done), generator=chance) * 0.02 for done in range(0, count, 2**24))

    # Two shards, so that llm-compressor, which gives each worker a file, can use both cores.
    halves = [dict(list(shapes.items())[: len(shapes) // 2]), dict(list(shapes.items())[len(shapes) // 2 :])]
    weight_map: dict[str, str] = {}
    for number, half in enumerate(halves, 1):
        write_tensors(path := folder / f"model-{number:05}-of-00002.safetensors", half, blocks)
        weight_map |= dict.fromkeys(half, path.name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return sum(entry.size for entry in shapes.values())


def _measure(command: Sequence[object], out: Path, cache: Path) -> Run:
    """Memory is the peak of the resident sizes of the command and all its children, added up."""
    shutil.rmtree(out, ignore_errors=True)
    os.sync()
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=os.environ | {"TILTYARD_CACHE_DIR": str(cache)}
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.05)
        log.seek(0)
        assert out.exists(), log.read()
    return Run(time.monotonic() - started, peak / 1e6)


def _median(runs: list[Run]) -> Run:
    return Run(statistics.median(run.seconds for run in runs), max(run.megabytes for run in runs))


def _compare(root: Path) -> None:
    out, cache = root / "out", root / "cache"
    sizes = {name: _write_model(root / name, *shape) for name, shape in SIZES.items()}
    print(
        f"Seed {SEED}; medians of {REPEATS}. Inputs: "
        + ", ".join(f"{n} {size / 1e9:.2f} GB" for n, size in sizes.items())
    )

    def ours(name: str, profile: str, *, first: bool = False) -> Run:
        if first:
            shutil.rmtree(cache, ignore_errors=True)
        return _measure(
            [sys.executable, "-m", "tiltyard_cli", "quantize", root / name, out, "--profile", profile, "--no-check"],
            out,
            cache,
        )

    ours("tenth", "s0")  # Numba compiles the kernels once for an installation.
    rounds = [
        {
            "cp": _measure(["cp", "-R", root / "whole", out], out, cache),
            "s0, first": ours("whole", "s0", first=True),
            **{profile: ours("whole", profile) for profile in ("s0", "q4", "fp8")},
        }
        for _ in range(REPEATS)
    ]
    runs = {name: _median([one[name] for one in rounds]) for name in rounds[0]}
    runs["q4, first"] = ours("whole", "q4", first=True)
    print('"first" is the first model of its architecture and shape, for which preflight imports transformers.')
    for name, run in runs.items():
        report(name, f"{run.seconds:.2f} s, {sizes['whole'] / run.seconds / 1e9:.2f} GB/s, {run.megabytes:.0f} MB")
    for name in ("s0", "s0, first"):
        report(
            f"{name}, against cp",
            f"{(ratio := runs[name].seconds / runs['cp'].seconds):.2f} times as long",
            "1.5",
            ratio <= 1.5,
        )

    for name, first in [("s0, first", True), ("s0", False)]:
        small, large = ours("tenth", "s0", first=first).megabytes, runs[name].megabytes
        report(
            f"Peak memory of {name}",
            f"{large:.0f} MB, and {small:.0f} MB on a tenth the size",
            "under 600",
            large < 600,
        )
    ours("half", "s0")
    tenth, half = (_median([ours(name, "s0") for _ in range(REPEATS)]).seconds for name in ("tenth", "half"))
    steps = [
        (half - tenth) / (sizes["half"] - sizes["tenth"]),
        (runs["s0"].seconds - half) / (sizes["whole"] - sizes["half"]),
    ]
    figure = f"{tenth:.2f}, {half:.2f}, {runs['s0'].seconds:.2f} s"
    figure += f"; each further GB {steps[0] * 1e9:.2f} s, then {steps[1] * 1e9:.2f} s"
    report("s0 on the tenth, the half and the whole", figure)

    if not (python := os.environ.get("LLM_COMPRESSOR_PYTHON")):
        print("LLM_COMPRESSOR_PYTHON is not set, so that comparison is skipped.")
        return
    for profile, scheme, target in [("s0", "W8A16", 10), ("q4", "W4A16", 3)]:
        peer = _measure([python, "-c", PEER, root / "whole", out, scheme], out, cache)
        report(f"llm-compressor {scheme}, run once", f"{peer.seconds:.1f} s, {peer.megabytes:.0f} MB")
        for name in (profile, f"{profile}, first"):
            report(
                f"{name}, against it",
                f"{(ratio := peer.seconds / runs[name].seconds):.1f} times as fast",
                str(target),
                ratio >= target,
            )


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        _compare(Path(root))
