"""Thirty variants, and then a hundred adapters, on one engine of `tiltyard up`."""

import asyncio
import os
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import aiohttp
import psutil

from benchmarks.installation import request, running_gateway, until_deployed
from benchmarks.random_adapters import write_adapter
from benchmarks.reporting import report
from benchmarks.running_predictor import PARAMS, THREADS
from tiltyard_artifacts.hub import open_snapshot
from tiltyard_process.settings import load_settings
from tiltyard_profiler.workload import long_chat

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VARIANTS = 30
ADAPTERS = 100
TIMED_ADAPTERS = 5
SHORT_REPLIES = {"max_output_tokens": 8}


def _predictors() -> list[psutil.Process]:
    return [child for child in psutil.Process().children(recursive=True) if "tiltyard_predictor" in child.cmdline()]


def _all_megabytes() -> float:
    return sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)) / 1e6


async def _submit(http: aiohttp.ClientSession, repo: object, params: dict[str, Any]) -> str:
    submission = {"model_repo": str(repo), "preset": "chaiverse", "generation_params": params}
    return str((await request(http, "/models/submit", submission))["submission_id"])


async def _deploy(http: aiohttp.ClientSession, repo: object, params: dict[str, Any]) -> tuple[str, float]:
    started = time.perf_counter()
    name = await _submit(http, repo, params)
    await until_deployed(http, name)
    return name, time.perf_counter() - started


async def _ask_each_a_full_turn(http: aiohttp.ClientSession, names: list[str]) -> None:
    for seed, name in enumerate(names):
        chat = long_chat(seed, PARAMS.max_input_tokens).model_dump()
        await request(http, f"/models/{name}/chat", chat | {"generation_params": PARAMS.model_dump()})


async def _measure_variants(http: aiohttp.ClientSession) -> list[str]:
    base, _ = await _deploy(http, MODEL, SHORT_REPLIES)
    first, _ = await _deploy(http, MODEL, SHORT_REPLIES | {"top_p": 0.9})  # By now the quantizer's children are gone.
    before = _all_megabytes()
    temperatures = [0.5 + number / 100 for number in range(VARIANTS - 2)]
    deployed = [await _deploy(http, MODEL, SHORT_REPLIES | {"temperature": value}) for value in temperatures]
    growth = (_all_megabytes() - before) / len(deployed)
    report(f"Predictors for {VARIANTS} variants", str(len(_predictors())), "1", len(_predictors()) == 1)
    report("Memory that each adds, in all processes", f"{growth:.2f} MB", "10", growth < 10)
    times = [seconds for _, seconds in deployed]
    report(
        "From a variant's submission to deployed",
        f"{median(times):.2f} s (at most {max(times):.2f})",
        "3",
        max(times) <= 3,
    )
    return [base, first, *(name for name, _ in deployed)]


async def _measure_adapters(http: aiohttp.ClientSession, folders: list[Path], base_megabytes: float) -> None:
    timed = [await _deploy(http, folder, {}) for folder in folders[:TIMED_ADAPTERS]]
    times = [seconds for _, seconds in timed]
    figure = f"{median(times):.2f} s (at most {max(times):.2f})"
    report("From an adapter's submission to deployed, with default parameters", figure, "5", max(times) <= 5)
    names = [name for name, _ in timed] + [await _submit(http, one, SHORT_REPLIES) for one in folders[TIMED_ADAPTERS:]]
    for name in names:
        await until_deployed(http, name, pause=1)
    await _ask_each_a_full_turn(http, names)
    [predictor] = _predictors()
    [engine] = await request(http, "/engines")
    megabytes = predictor.memory_info().rss / 1e6
    figure = f"{megabytes / base_megabytes:.2f} times the base's ({megabytes:,.0f} and {base_megabytes:,.0f} MB)"
    report(f"The predictor with {engine['adapters']} adapters", figure, "2.5", megabytes <= 2.5 * base_megabytes)


async def _run(root: Path) -> None:
    async with open_snapshot(MODEL, None, load_settings()) as snapshot:
        config = await snapshot.read_json("config.json")
    folders = [write_adapter(root / f"adapter-{seed}", MODEL, config, seed) for seed in range(ADAPTERS)]
    async with running_gateway(root / "home", profile_requests="0", adapter_cache_gb="10", device="cpu") as http:
        variants = await _measure_variants(http)
        await _ask_each_a_full_turn(http, variants)  # That fills the prefix cache, as the adapters' turns will.
        await _measure_adapters(http, folders, _predictors()[0].memory_info().rss / 1e6)


def main() -> None:
    os.environ["OMP_NUM_THREADS"] = str(THREADS)
    with tempfile.TemporaryDirectory() as root:
        asyncio.run(_run(Path(root)))
