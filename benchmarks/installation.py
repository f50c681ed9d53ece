"""Runs `tiltyard up` for a benchmark, with models that cost nothing."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from tiltyard_process.child import start_child, with_lifeline
from tiltyard_service.http_server import listen, url_of


@asynccontextmanager
async def instant_endpoint(on_request: Callable[[], None] = lambda: None) -> AsyncIterator[str]:
    """Serve a chat endpoint that answers at once, so that the models' speed plays no part."""

    async def answer(_: web.Request) -> web.Response:
        on_request()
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
async def running_gateway(home: Path, **settings: str) -> AsyncIterator[aiohttp.ClientSession]:
    environment = {
        "TILTYARD_HOME": str(home),
        "TILTYARD_FF_SAMPLES": "0",
        "TILTYARD_FUNCTION_HOSTS": "127.0.0.1",
        "TILTYARD_RETIREMENT_DRY_RUN": "true",
        **{f"TILTYARD_{name.upper()}": value for name, value in settings.items()},
    }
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


async def request(http: aiohttp.ClientSession, path: str, body: Any = None, status: int = 200) -> Any:
    async with http.request("GET" if body is None else "POST", path, json=body) as response:
        assert response.status == status, await response.text()
        return await response.json()


async def deploy_models(http: aiohttp.ClientSession, endpoint: str, count: int) -> None:
    for number in range(count):
        await request(http, "/models/submit_function", {"url": endpoint, "model": f"m{number}"})
    while set((await request(http, "/models/")).values()) != {"deployed"}:
        await asyncio.sleep(0.1)


async def until_deployed(http: aiohttp.ClientSession, name: str, pause: float = 0.05) -> None:
    while (record := await request(http, f"/models/{name}"))["status"] == "pending":
        await asyncio.sleep(pause)
    assert record["status"] == "deployed", record["status_reason"]
