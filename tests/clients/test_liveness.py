import asyncio
import time

import httpx

from tests.support.unreliable import unreliable_endpoints
from tiltyard_clients.liveness import Probe, hangs
from tiltyard_service.http_server import listen, url_of


async def test_only_silence_is_a_hang():
    async with httpx.AsyncClient(trust_env=False) as http:
        with listen("127.0.0.1", 0) as never_accepts:
            probe = Probe.of_predictor(url_of(never_accepts), "token")
            assert await hangs(http, probe, timeout=0.2)
        assert not await hangs(http, probe, timeout=60), "the connection is refused"


async def test_a_prober_that_is_paused_itself_sees_no_hang():
    async with unreliable_endpoints() as endpoints, httpx.AsyncClient(trust_env=False) as http:
        asyncio.get_running_loop().call_soon(time.sleep, 1.1)
        assert not await hangs(http, Probe("OPTIONS", f"{endpoints.url}/chat/completions"), timeout=1)
