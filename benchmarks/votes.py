"""Votes a second through one gateway and one rater, as `tiltyard up` runs them, and whether each counts once."""

import asyncio
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from benchmarks.reporting import report
from tiltyard_process.child import start_child, with_lifeline
from tiltyard_service.http_server import listen, url_of
from tiltyard_service.logs import configure_logging

SEED = 2026
MODELS = 4
VOTES = 6000
CLIENTS = 16
VOTERS = 500
CHAT = {"messages": [{"role": "user", "content": "Hello"}]}


@asynccontextmanager
async def _endpoint() -> AsyncIterator[str]:
    """Serve a chat endpoint that answers at once, so that the models' speed plays no part."""

    async def answer(_: web.Request) -> web.Response:
        return web.json_response({"choices": [{"message": {"content": "Hello yourself."}}]})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    listener = listen("127.0.0.1", 0)
    await web.SockSite(runner, listener).start()
    try:
        yield f"{url_of(listener)}/v1"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def _gateway(home: Path) -> AsyncIterator[aiohttp.ClientSession]:
    environment = {
        "TILTYARD_HOME": str(home),
        "TILTYARD_FF_SAMPLES": "0",
        "TILTYARD_FUNCTION_HOSTS": "127.0.0.1",
        "TILTYARD_RETIREMENT_DRY_RUN": "true",
    }
    if outside := [name for name in os.environ if name.startswith("TILTYARD_") and name.endswith("_URL")]:
        sys.exit(f"Unset {outside[0]}: this benchmark must not fill a real installation with votes.")
    command = with_lifeline([sys.executable, "-m", "tiltyard_cli", "up", "--port", "0"])
    async with start_child(command, environment=environment, grace=12):
        async with asyncio.timeout(60):
            while not (home / "connection.json").exists():
                await asyncio.sleep(0.1)
        connection = json.loads((home / "connection.json").read_text())
        async with aiohttp.ClientSession(
            connection["url"], headers={"Authorization": f"Bearer {connection['api_key']}"}
        ) as http:
            yield http


async def _request(http: aiohttp.ClientSession, path: str, body: Any = None, status: int = 200) -> Any:
    async with http.request("GET" if body is None else "POST", path, json=body) as response:
        assert response.status == status, await response.text()
        return await response.json()


async def _map_concurrently(work: Callable[[Any], Awaitable[Any]], items: Sequence[Any]) -> list[Any]:
    """Share the items among the concurrent clients, and collect the results."""
    waiting = iter(items)

    async def client() -> list[Any]:
        return [await work(item) for item in waiting]

    by_client = await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return [result for results in by_client for result in results]


async def _deploy_models(http: aiohttp.ClientSession, endpoint: str) -> None:
    for number in range(MODELS):
        await _request(http, "/models/submit_function", {"url": endpoint, "model": f"m{number}"})
    while set((await _request(http, "/models/")).values()) != {"deployed"}:
        await asyncio.sleep(0.1)


async def _measure(http: aiohttp.ClientSession) -> None:
    rng = random.Random(SEED)
    battles = Counter[str]()
    wins = Counter[str]()

    async def vote(battle: dict[str, Any]) -> None:
        body = {"winner": rng.choice("ab"), "voter": f"person-{rng.randrange(VOTERS)}"}
        sides = await _request(http, f"/battles/{battle['battle_id']}/vote", body)
        battles.update(sides.values())
        wins[sides[body["winner"]]] += 1
        if rng.random() < 0.05:
            await _request(http, f"/battles/{battle['battle_id']}/vote", body, status=409)

    started = time.monotonic()
    opened = await _map_concurrently(lambda _: _request(http, "/battles", CHAT), range(VOTES))
    report(
        "Battles opened a second, against endpoints that answer at once", f"{VOTES / (time.monotonic() - started):.0f}"
    )
    started = time.monotonic()
    await _map_concurrently(vote, opened)
    acknowledged = time.monotonic() - started
    while True:
        leaderboard = await _request(http, "/leaderboard")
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
        async with _endpoint() as endpoint, _gateway(home) as http:
            await _deploy_models(http, endpoint)
            await _measure(http)

    configure_logging("warning", sys.stderr)
    print(f"Seed {SEED}. {VOTES:,} votes on {MODELS} models from {CLIENTS} clients, 5% of them sent twice; SQLite.")
    with tempfile.TemporaryDirectory() as home:
        asyncio.run(run(Path(home)))
