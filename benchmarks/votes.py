"""Votes a second through one gateway and one rater, as `tiltyard up` runs them, and whether each counts once."""

import asyncio
import random
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.installation import deploy_models, instant_endpoint, request, running_gateway
from benchmarks.reporting import report

SEED = 2026
MODELS = 4
VOTES = 6000
CLIENTS = 16
VOTERS = 500
CHAT = {"messages": [{"role": "user", "content": "Hello"}]}


async def _map_concurrently(work: Callable[[Any], Awaitable[Any]], items: Sequence[Any]) -> list[Any]:
    """Share the items among the concurrent clients, and collect the results."""
    waiting = iter(items)

    async def client() -> list[Any]:
        return [await work(item) for item in waiting]

    by_client = await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return [result for results in by_client for result in results]


async def _measure(http: aiohttp.ClientSession) -> None:
    rng = random.Random(SEED)
    battles = Counter[str]()
    wins = Counter[str]()

    async def vote(battle: dict[str, Any]) -> None:
        body = {"winner": rng.choice("ab"), "voter": f"person-{rng.randrange(VOTERS)}"}
        sides = await request(http, f"/battles/{battle['battle_id']}/vote", body)
        battles.update(sides.values())
        wins[sides[body["winner"]]] += 1
        if rng.random() < 0.05:
            await request(http, f"/battles/{battle['battle_id']}/vote", body, status=409)

    started = time.monotonic()
    opened = await _map_concurrently(lambda _: request(http, "/battles", CHAT), range(VOTES))
    report(
        "Battles opened a second, against endpoints that answer at once", f"{VOTES / (time.monotonic() - started):.0f}"
    )
    started = time.monotonic()
    await _map_concurrently(vote, opened)
    acknowledged = time.monotonic() - started
    while True:
        leaderboard = await request(http, "/leaderboard")
        if sum(record["num_battles"] for record in leaderboard.values()) >= 2 * VOTES:
            break
        assert time.monotonic() - started < 600, "votes were lost"
        await asyncio.sleep(0.2)
    rate = VOTES / (time.monotonic() - started)
    report("Votes acknowledged a second", f"{VOTES / acknowledged:.0f}")
    report("Votes a second, from the first vote until the leaderboard has the last", f"{rate:.0f}", "200", rate >= 200)
    wrong = 0
    for name, record in leaderboard.items():
        wrong += abs(record["num_battles"] - battles[name]) + abs(record["num_wins"] - wins[name])
    report("Difference between the leaderboard's counts and the voters' own", f"{wrong:g}", "0", wrong == 0)


def main() -> None:
    async def run(home: Path) -> None:
        async with instant_endpoint() as endpoint, running_gateway(home) as http:
            await deploy_models(http, endpoint, MODELS)
            await _measure(http)

    print(f"Seed {SEED}. {VOTES:,} votes on {MODELS} models from {CLIENTS} clients, 5% of them sent twice; SQLite.")
    with tempfile.TemporaryDirectory() as home:
        asyncio.run(run(Path(home)))
