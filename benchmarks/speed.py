"""The predictor against vLLM's CPU build (VLLM), on the base and on adapters.

The machine's speed drifts, so each round times all that is compared, and each figure is a median of ratios.
"""

import asyncio
import json
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import torch

from benchmarks.kernel_error import kl_from_exact
from benchmarks.limits import ArithmeticLimit
from benchmarks.peers import vllm_server
from benchmarks.random_adapters import write_adapter
from benchmarks.reporting import report
from benchmarks.running_predictor import PARAMS, SHORT, THREADS, RunningPredictor, serving
from tiltyard import ModelSubmission
from tiltyard_artifacts.store import checksum_of
from tiltyard_bus.protocols.attachments import ArtifactSource, Attachments
from tiltyard_process.settings import Settings, load_settings
from tiltyard_quantizer.source.repository import open_source
from tiltyard_quantizer.standalone import quantize_standalone

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CLIENTS = 8

TimeVllm = Callable[[list[int], str], Awaitable[float]]


@dataclass
class Rounds:
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, what: str, seconds: float) -> None:
        self.seconds[what].append(seconds)

    def report(self, what: str, over: str, under: str, *, least: float = 0, most: float = 0) -> None:
        if over not in self.seconds:
            return
        ratio = median(a / b for a, b in zip(self.seconds[over], self.seconds[under], strict=True))
        figure = f"{ratio:.2f} ({median(self.seconds[over]):.2f} s over {median(self.seconds[under]):.2f} s)"
        target = least or most
        report(f"  {what}", figure, f"{target:g}" if target else "", ratio <= most if most else ratio >= least)


@dataclass
class Bench:
    root: Path
    settings: Settings
    vllm: str | None = os.environ.get("VLLM")

    async def measure(self, repo: str, profiles: dict[str, int]) -> None:
        """`profiles` has the number of rounds of each. The targets apply to the small model in `s0`."""
        async with AsyncExitStack() as stack:
            original = (await stack.enter_async_context(open_source(repo, None, None, self.settings))).base.folder
            artifacts = {profile: await self._quantize(repo, profile) for profile in profiles}
            async with AsyncExitStack() as peers:
                time_vllm = None
                if self.vllm:
                    time_vllm = await peers.enter_async_context(vllm_server(self.vllm, original, {}, PARAMS, THREADS))
                for profile, count in profiles.items():
                    print(f"{repo} {profile}")
                    await self._turns(artifacts[profile], count, time_vllm, headline=(repo, profile) == (SMALL, "s0"))
            if repo == SMALL:
                await self._adapters(original, artifacts["s0"])

    async def _quantize(self, repo: str, profile: str) -> Path:
        out = self.root / f"{repo.partition('/')[2]}-{profile}"
        submission = ModelSubmission.model_validate({"model_repo": repo, "quantization_profile": profile})
        await quantize_standalone(submission, out, self.settings, asyncio.Queue[str]().put, check_damage=False)
        return out

    async def _turns(self, artifact: Path, count: int, time_vllm: TimeVllm | None, *, headline: bool) -> None:
        config = json.loads((artifact / "config.json").read_text())
        limit = ArithmeticLimit(THREADS)
        rounds = Rounds()
        async with serving(artifact, self.settings) as ours:
            for _ in range(count):
                chat, ids = ours.chat(PARAMS.max_input_tokens)
                cold, cached = await ours.time_two_turns(chat)
                rounds.add("cold", cold)
                rounds.add("next", cached)
                rounds.add("limit", limit.seconds(config, len(ids), PARAMS.best_of, PARAMS.max_output_tokens))
                if time_vllm:
                    rounds.add("vllm", await time_vllm(ids, "base"))
        rounds.report("A cold turn's time over the next's", "cold", "next")
        rounds.report("A cold turn's speed over vLLM's", "vllm", "cold", least=2.3 * headline)
        rounds.report("A cold turn's time over that of the multiplications alone", "cold", "limit")
        if headline:
            added = kl_from_exact(artifact)
            report("  KL divergence from the same weights in 32-bit floats", f"{added:.5f}", "0.002", added <= 0.002)

    async def _adapters(self, original: Path, artifact: Path) -> None:
        print(f"{SMALL} s0, with adapters of rank 16 on all linear layers")
        config = json.loads((original / "config.json").read_text())
        folders = {f"a{seed}": write_adapter(self.root / f"a{seed}", SMALL, config, seed) for seed in range(CLIENTS)}
        adapters = [_as_attachments(name, folder) for name, folder in folders.items()]
        rounds = Rounds()
        async with serving(artifact, self.settings) as ours:
            for adapter in adapters:
                await ours.predict(ours.chat(SHORT.max_input_tokens)[0], SHORT, attachments=adapter)
            for _ in range(5):
                rounds.add("one on the base", await _time_clients(ours, [Attachments()]))
                rounds.add("one on an adapter", await _time_clients(ours, adapters[:1]))
            for _ in range(3):
                rounds.add("base", await _time_clients(ours, [Attachments()] * CLIENTS))
                rounds.add("adapters", await _time_clients(ours, adapters))
            if self.vllm:
                async with vllm_server(self.vllm, original, folders, PARAMS, THREADS) as time_vllm:
                    turns = [time_vllm(ours.chat(PARAMS.max_input_tokens)[1], name) for name in folders]
                    rounds.add("vllm", max(await asyncio.gather(*turns)))
                rounds.add("beside vllm", await _time_clients(ours, adapters))
        rounds.report("An adapter's turn over the base's", "one on an adapter", "one on the base", most=1.2)
        rounds.report(
            "Throughput of eight clients on eight adapters, over eight on the base", "base", "adapters", least=0.85
        )
        rounds.report("Over vLLM's with the same adapters", "vllm", "beside vllm", least=2)


def _as_attachments(name: str, folder: Path) -> Attachments:
    checksums = {path.name: checksum_of(path).sha256 for path in folder.iterdir()}
    return Attachments(adapter=ArtifactSource(artifact=name, checksums=checksums, folder=str(folder)))


async def _time_clients(predictor: RunningPredictor, clients: list[Attachments]) -> float:
    """Times one cold turn of each client, all at once. Each adapter is a submission of its own."""
    chats = [predictor.chat(PARAMS.max_input_tokens)[0] for _ in clients]
    started = time.perf_counter()
    await asyncio.gather(
        *(
            predictor.predict(chat, attachments=own, submission_id=own.adapter.artifact if own.adapter else "base")
            for chat, own in zip(chats, clients, strict=True)
        )
    )
    return time.perf_counter() - started


def main() -> None:
    torch.set_num_threads(THREADS)
    with tempfile.TemporaryDirectory() as root:
        bench = Bench(Path(root), load_settings(device="cpu"))
        if not bench.vllm:
            print("Set VLLM to the program of vLLM's CPU build, to compare with it.")
        asyncio.run(bench.measure(SMALL, {"s0": 7, "q4": 3}))
        asyncio.run(bench.measure(LARGE, {"s0": 1}))
