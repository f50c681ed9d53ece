import asyncio

import httpx

from tiltyard_process.tasks import cancel_and_wait
from tiltyard_service.http_server import listen, serve, url_of


async def test_a_request_that_a_shutdown_cuts_off_gets_503():
    async def app(scope, receive, send):
        arrived.set()
        await asyncio.Event().wait()

    arrived = asyncio.Event()
    with listen("127.0.0.1", 0) as listener:
        url = url_of(listener)
        server = asyncio.create_task(serve(app, listener))
        async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
            request = asyncio.create_task(http.get(url))
            await arrived.wait()
            await cancel_and_wait(server)
            response = await request
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
