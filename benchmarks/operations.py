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

import httpx
import psutil

from benchmarks import histories
from benchmarks.reporting import report
from tiltyard import Client, Status
from tiltyard.events import Event, EventData
from tiltyard_bus import Bus
from tiltyard_bus.export_format import as_event
from tiltyard_bus.history import read_batches
from tiltyard_bus.messages import StoredMessage
from tiltyard_bus.streams import LIFE_CYCLE, stream_of
from tiltyard_cli.embedded.host import hosting
from tiltyard_db import open_database
from tiltyard_rater.projector import all_pairs
from tiltyard_rater.ratings import compute_ratings
from tiltyard_settings import Settings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HAND_OFFS = {
    "submission.requested": "submission.accepted",
    "submission.accepted": "stage.started",
    "model.quantized": "stage.started",
    "model.uploaded": "stage.started",
    "service.ready": "stage.started",
    "stress.passed": "submission.deployed",
}
SMALL, LARGE = (1000, 100_000), (10_000, 1_000_000)


async def _hand_offs(home: Path) -> None:
    """From the time that NATS stored one event to the time that it stored the next stage's first."""

    def submit(client: Client) -> None:
        for _ in range(5):
            name = client.submit({"model_repo": MODEL, "generation_params": {"max_output_tokens": 4}})
            assert next(r for r in client.follow(name) if r.status is not Status.PENDING).status is Status.DEPLOYED
            client.act(name, "teardown")

    async with hosting(Settings(home=home, port=0, ff_samples=0, profile_requests=0, damage_texts=1)) as installation:
        connection = installation.connection
        assert connection and connection.nats_url
        with Client(connection.url, connection.api_key) as client:
            await asyncio.to_thread(submit, client)
        async with Bus.connect(connection.nats_url, "benchmark") as bus:
            messages = [message async for batch in read_batches(bus, LIFE_CYCLE) for message in batch]
    gaps = [
        (next(later for later in messages[n:] if later.subject == HAND_OFFS[one.subject]).time - one.time)
        / timedelta(milliseconds=1)
        for n, one in enumerate(messages)
        if one.subject in HAND_OFFS
    ]
    report(
        f"Median of {len(gaps)} hand-offs", f"{median(gaps):.1f} ms (at most {max(gaps):.0f})", "50", median(gaps) <= 50
    )


def _write_export(file: Path, *streams: Iterable[Event[EventData]], size: int) -> None:
    with file.open("w") as out:
        for sequence, event in (numbered for stream in streams for numbered in enumerate(stream, 1)):
            message = StoredMessage(stream_of(event.type).name, sequence, event.time, event.type, event.encode(), {})
            out.write(json.dumps(as_event(message, size)) + "\n")


def _replay(root: Path, submissions: int, votes: int) -> tuple[Path, float]:
    """The whole command. Returns the home, and the peak memory in MB."""
    home, file = root / f"{submissions}-{votes}", root / "export.jsonl"
    size = sum(1 for _ in histories.life_cycle(submissions)) + votes
    _write_export(file, histories.life_cycle(submissions), histories.votes(submissions, votes), size=size)
    started, peak = time.perf_counter(), 0.0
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
    return home, peak


async def _routes(home: Path) -> dict[str, float]:
    """In milliseconds."""
    times: dict[str, float] = {}
    async with hosting(Settings(home=home, port=0), ["deployment-manager", "gateway"]) as installation:
        connection = installation.connection
        assert connection
        headers = {"Authorization": f"Bearer {connection.api_key}"}
        async with httpx.AsyncClient(base_url=connection.url, headers=headers, timeout=60, trust_env=False) as http:
            for path in ("/models/", f"/models/{histories.name_of(7)}", "/leaderboard?limit=100", "/leaderboard"):
                each = [
                    (await http.get(path)).raise_for_status().elapsed / timedelta(milliseconds=1) for _ in range(10)
                ]
                times |= {path: median(each)} | ({f"{path}, the first time": each[0]} if "leaderboard" in path else {})
    return times


async def _fit(home: Path) -> float:
    async with open_database(Settings(home=home)) as database, database.read() as connection:
        pairs = await all_pairs(connection)
    started = time.perf_counter()
    compute_ratings(pairs, {})
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(_hand_offs((root := Path(folder)) / "home"))
        _replay(root, 4000, 0)
        (small, least), (large, most) = _replay(root, *SMALL), _replay(root, *LARGE)
        report("Memory for ten times the history", f"{most / least:.2f} times", "flat", most <= 1.15 * least)
        report(
            "One fit of all the ratings",
            f"{asyncio.run(_fit(large)):.1f} s, against {asyncio.run(_fit(small)):.1f} at a tenth of the size",
        )
        few, many = asyncio.run(_routes(small)), asyncio.run(_routes(large))
        for path in few:
            report(f"GET {path}", f"{many[path]:.1f} ms, against {few[path]:.1f} at a tenth of the size")
