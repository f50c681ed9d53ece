"""The hand-off between stages, the speed and memory of a replay, and the routes of a large installation."""

import asyncio
import json
import sys
import tempfile
import time
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from statistics import median
from subprocess import DEVNULL
from typing import NamedTuple

import httpx
import psutil

from benchmarks import histories
from benchmarks.reporting import report
from tiltyard import Client
from tiltyard.events import Event, EventData
from tiltyard_bus import Bus
from tiltyard_bus.export_format import as_event
from tiltyard_bus.history import read_batches
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.streams import LIFE_CYCLE, stream_of
from tiltyard_cli.embedded.host import run_services
from tiltyard_db import open_database
from tiltyard_db.vote_counts import load_pairs
from tiltyard_process.settings import Settings
from tiltyard_rater.ratings import compute_ratings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HAND_OFFS = {
    "submission.requested": "submission.accepted",
    "submission.accepted": "stage.started",
    "model.quantized": "stage.started",
    "model.uploaded": "stage.started",
    "service.ready": "stage.started",
    "stress.passed": "submission.deployed",
}


class Replayed(NamedTuple):
    home: Path
    peak_mb: float


async def _measure_hand_offs(home: Path) -> None:
    """Measure from the time that NATS stored one event to the time that it stored the next stage's first."""

    def submit(client: Client) -> None:
        for _ in range(5):
            name = client.submit(
                {"model_repo": MODEL, "preset": "chaiverse", "generation_params": {"max_output_tokens": 4}}
            )
            client.wait(name)
            client.act(name, "teardown")

    async with run_services(
        Settings(home=home, port=0, ff_samples=0, profile_requests=0, damage_texts=1)
    ) as installation:
        connection = installation.connection
        assert connection and connection.nats_url
        with Client(connection.url, connection.api_key) as client:
            await asyncio.to_thread(submit, client)
        async with Bus.connect(connection.nats_url, "benchmark") as bus:
            messages = [message async for batch in read_batches(bus, LIFE_CYCLE) for message in batch]
    gaps = []
    for index, message in enumerate(messages):
        if message.subject in HAND_OFFS:
            successor = next(later for later in messages[index:] if later.subject == HAND_OFFS[message.subject])
            gaps.append(_milliseconds(successor.time - message.time))
    report(
        f"Median of {len(gaps)} hand-offs", f"{median(gaps):.1f} ms (at most {max(gaps):.0f})", "50", median(gaps) <= 50
    )


def _milliseconds(duration: timedelta) -> float:
    return duration / timedelta(milliseconds=1)


def _write_export(file: Path, *streams: Iterable[Event[EventData]], size: int) -> None:
    with file.open("w") as out:
        for stream in streams:
            for sequence, event in enumerate(stream, 1):
                stream_name = stream_of(event.type).name
                message = StoredMessage(stream_name, sequence, event.time, event.type, event.encode(), {})
                out.write(json.dumps(as_event(message, size)) + "\n")


def _measure_replay(root: Path, *, submissions: int, votes: int) -> Replayed:
    """Time the whole command on a made-up history, and watch its memory."""
    home = root / f"{submissions}-{votes}"
    file = root / "export.jsonl"
    size = sum(1 for _ in histories.life_cycle(submissions)) + votes
    _write_export(file, histories.life_cycle(submissions), histories.votes(submissions, votes), size=size)
    started = time.perf_counter()
    peak = 0.0
    command = psutil.Popen(
        [sys.executable, "-m", "tiltyard_cli", "events", "replay", str(file), "--into", str(home)], stdout=DEVNULL
    )
    while command.poll() is None:
        peak = max(peak, command.memory_info().rss / 1e6)
        time.sleep(0.1)
    assert command.returncode == 0
    rate = size / (time.perf_counter() - started)
    what = f"Replay of {submissions:,} submissions and {votes:,} votes"
    report(what, f"{rate:,.0f} events a second, in {peak:.0f} MB", "5,000", rate >= 5000)
    return Replayed(home, peak)


async def _time_routes(home: Path) -> dict[str, float]:
    """Measure each route's median time, in milliseconds."""
    times: dict[str, float] = {}
    async with run_services(Settings(home=home, port=0), ["deployment-manager", "gateway"]) as installation:
        connection = installation.connection
        assert connection
        headers = {"Authorization": f"Bearer {connection.api_key}"}
        async with httpx.AsyncClient(base_url=connection.url, headers=headers, timeout=60, trust_env=False) as http:
            for path in ("/models/", f"/models/{histories.name_of(7)}", "/leaderboard?limit=100", "/leaderboard"):
                samples = []
                for _ in range(10):
                    response = await http.get(path)
                    samples.append(_milliseconds(response.raise_for_status().elapsed))
                times[path] = median(samples)
                if "leaderboard" in path:
                    times[f"{path}, the first time"] = samples[0]
    return times


async def _time_fit(home: Path) -> float:
    async with open_database(Settings(home=home)) as database, database.read() as connection:
        pairs = await load_pairs(connection)
    started = time.perf_counter()
    compute_ratings(pairs, {})
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        asyncio.run(_measure_hand_offs(root / "home"))
        _measure_replay(root, submissions=4000, votes=0)
        small = _measure_replay(root, submissions=1000, votes=100_000)
        large = _measure_replay(root, submissions=10_000, votes=1_000_000)
        growth = large.peak_mb / small.peak_mb
        report("Memory for ten times the history", f"{growth:.2f} times", "flat", growth <= 1.15)

        large_fit = asyncio.run(_time_fit(large.home))
        small_fit = asyncio.run(_time_fit(small.home))
        report("One fit of all the ratings", f"{large_fit:.1f} s, against {small_fit:.1f} at a tenth of the size")

        small_times = asyncio.run(_time_routes(small.home))
        large_times = asyncio.run(_time_routes(large.home))
        for path, small_time in small_times.items():
            report(f"GET {path}", f"{large_times[path]:.1f} ms, against {small_time:.1f} at a tenth of the size")
