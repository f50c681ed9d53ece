"""Best-of-8 through the predictor's HTTP route, against transformers and against llama.cpp's server (LLAMA_SERVER)."""

import asyncio
import json
import os
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

import torch

from benchmarks.limits import ArithmeticLimit
from benchmarks.llama_cpp import write_gguf
from benchmarks.peers import TimeRequest, llama_server, time_transformers
from benchmarks.reporting import report
from benchmarks.running_predictor import PARAMS, SHORT, THREADS, RunningPredictor, serving
from tiltyard import ModelSubmission
from tiltyard_process.settings import load_settings
from tiltyard_quantizer.source.repository import open_source
from tiltyard_quantizer.standalone import quantize_standalone

MODELS = {"HuggingFaceTB/SmolLM2-135M-Instruct": 5, "HuggingFaceTB/SmolLM2-360M-Instruct": 3}
"""Each model, with its number of rounds."""
HEADLINE = (next(iter(MODELS)), "s0")
"""The model and profile that the targets apply to."""
PROFILES = ("s0", "q4")


def _report_against(what: str, figure: str, target: str, met: bool, *, headline: bool) -> None:
    report(f"  {what}", figure, target if headline else "", met)


async def _measure_latency(
    predictor: RunningPredictor,
    original: Path,
    rounds: int,
    transformers_seconds: float,
    time_llama_cpp: TimeRequest | None,
    *,
    headline: bool,
) -> None:
    """The machine's speed drifts, so each round times all that is compared."""
    config = json.loads((original / "config.json").read_text())
    limit = ArithmeticLimit(THREADS)
    cold_times = []
    next_times = []
    llama_cpp_times = []
    least_times = []
    for _ in range(rounds):
        chat, ids = predictor.chat(PARAMS.max_input_tokens)
        if time_llama_cpp:
            llama_cpp_times.append(await time_llama_cpp(ids))
        least_times.append(limit.seconds(config, len(ids), PARAMS.best_of, PARAMS.max_output_tokens))
        cold_time, next_time = await predictor.time_two_turns(chat)
        cold_times.append(cold_time)
        next_times.append(next_time)

    cold = median(cold_times)
    report("  A cold turn", f"{cold:.2f} s (from {min(cold_times):.2f} to {max(cold_times):.2f})")
    speedup = transformers_seconds / cold
    figure = f"{speedup:.1f} times ({transformers_seconds:.1f} s)"
    _report_against("Against transformers' generate", figure, "8", speedup >= 8, headline=headline)
    if llama_cpp_times:
        speedup = median(llama_cpp_times) / cold
        figure = f"{speedup:.2f} times ({median(llama_cpp_times):.2f} s)"
        _report_against("Against llama.cpp", figure, "2", speedup >= 2, headline=headline)
    report("  Time over the arithmetic limit", f"{cold / median(least_times):.2f} ({median(least_times):.2f} s)")
    share = median(next_times) / cold
    figure = f"{share:.0%} of a cold one ({median(next_times):.2f} s)"
    _report_against("The next turn", figure, "60%", share <= 0.6, headline=headline)


async def _measure_throughput(predictor: RunningPredictor, *, headline: bool) -> None:
    seconds = {1: 0.0, 4: 0.0}  # By the number of clients.
    for _ in range(2 if headline else 1):
        for clients in (1, 4, 4, 1):  # In this order, a steady drift in speed cancels out.
            seconds[clients] += await predictor.time_concurrent(clients, requests=4)
    gain = seconds[1] / seconds[4]
    _report_against("Throughput of four clients over one's", f"{gain:.2f}", "1", gain >= 1, headline=headline)


async def _measure_memory(predictor: RunningPredictor, *, headline: bool) -> None:
    sizes = await predictor.sample_memory(PARAMS if headline else SHORT)
    early = max(sizes[:100])
    late = max(sizes[100:])
    figure = f"{early:.0f} and {late:.0f} MB"
    is_flat = late <= 1.02 * early
    _report_against("Peak memory in requests 1-100, and 101-200", figure, "flat", is_flat, headline=headline)


async def _benchmark_model(repo: str, rounds: int, root: Path) -> None:
    settings = load_settings(device="cpu")
    async with AsyncExitStack() as stack:
        source = await stack.enter_async_context(open_source(repo, None, None, settings))
        for profile in PROFILES:
            submission = ModelSubmission.model_validate({"model_repo": repo, "quantization_profile": profile})
            await quantize_standalone(
                submission, root / profile, settings, asyncio.Queue[str]().put, check_damage=False
            )
        original = source.base.folder
        time_llama_cpp = None
        transformers_seconds = time_transformers(original, list(range(100, 100 + PARAMS.max_input_tokens)), PARAMS)
        if program := os.environ.get("LLAMA_SERVER"):
            model = write_gguf(original, root / "q8_0.gguf", q8_0=True)
            time_llama_cpp = await stack.enter_async_context(llama_server(program, model, PARAMS, THREADS))
        else:
            print("Set LLAMA_SERVER to a llama-server that was built for this CPU, to compare with it.")
        for profile in PROFILES:
            print(f"{repo} {profile}")
            async with serving(root / profile, settings) as predictor:
                headline = (repo, profile) == HEADLINE
                await _measure_latency(
                    predictor, original, rounds, transformers_seconds, time_llama_cpp, headline=headline
                )
                await _measure_throughput(predictor, headline=headline)
                await _measure_memory(predictor, headline=headline)


def main() -> None:
    torch.set_num_threads(THREADS)
    for repo, rounds in MODELS.items():
        with tempfile.TemporaryDirectory() as root:
            asyncio.run(_benchmark_model(repo, rounds, Path(root)))
