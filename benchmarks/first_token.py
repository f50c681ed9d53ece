"""What a lazy battle costs a chat: the wait for its first token against the champion's, and the replies written."""

import asyncio
import os
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp

from benchmarks.installation import deploy_models, instant_endpoint, request, running_gateway
from benchmarks.reporting import report

TURNS = 1000
HISTORY = [{"role": role, "content": "A message of an ordinary length. " * 6} for role in ("user", "assistant") * 5]


async def _chat(http: aiohttp.ClientSession, key: str, model: str, number: int) -> tuple[float, float]:
    """Milliseconds until the first token, and until the end."""
    messages = [*HISTORY, {"role": "user", "content": f"Question {number}"}]
    body = {"model": model, "messages": messages, "stream": True, "user": f"person-{number}"}
    started = time.perf_counter()
    async with http.post("/v1/chat/completions", json=body, headers={"Authorization": f"Bearer {key}"}) as response:
        assert b"Hello" in await response.content.readline()
        first = time.perf_counter()
        await response.read()
    return 1000 * (first - started), 1000 * (time.perf_counter() - started)


async def _measure(home: Path, database_url: str) -> None:
    generations: Counter[str] = Counter()
    async with (
        instant_endpoint(lambda: generations.update(["any"])) as endpoint,
        running_gateway(home, database_url=database_url, explore_share="0.5") as http,
    ):
        await deploy_models(http, endpoint, 2)
        while not (await request(http, "/arenas/main"))["champion"]:
            await asyncio.sleep(0.1)
        key = (await request(http, "/keys", {"name": "app", "role": "app"}))["key"]
        challenger = list(await request(http, "/models/"))[-1]
        generations.clear()
        champions, battles, drawn = [], [], 0
        for number in range(TURNS):
            champions.append(await _chat(http, key, "champion", number))
            times = await _chat(http, key, "arena", number)
            sides = (await request(http, f"/models/{challenger}/versus/champion"))["sides"]
            drawn_before, drawn = drawn, sum(side["drawn"] for side in sides)
            if drawn > drawn_before:
                battles.append(times)
    for index, (what, target) in enumerate([("first token", "10"), ("end", "")]):
        plain, lazy = (statistics.median(times[index] for times in series) for series in (champions, battles))
        figure = f"{lazy:.1f} ms against {plain:.1f} ms, which is {lazy - plain:.1f} ms later"
        report(
            f"The median {what} of {len(battles)} lazy battles, against the champion's",
            figure,
            target,
            lazy - plain <= 10,
        )
    each = generations["any"] / (2 * TURNS)
    report("Replies written for each request", f"{each:.3f}", "1", each == 1)


def main() -> None:
    database_url = os.environ.get("BENCHMARK_DATABASE_URL")
    if not database_url:
        print("BENCHMARK_DATABASE_URL does not name an empty PostgreSQL database, so this is skipped.")
        return
    print(f"{TURNS:,} streamed turns of each model in turn, with an app's key, against endpoints that answer at once.")
    with tempfile.TemporaryDirectory() as home:
        asyncio.run(_measure(Path(home), database_url))
