"""A webhook receiver on loopback. Pass `**receiver.settings` to `running`, then `await receiver.until(TYPE)`."""

import asyncio
import base64
import hmac
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from pydantic import SecretStr

from tests.support.waiting import eventually
from tiltyard_service.http_server import listen, url_of

KEY = b"thirty-two bytes for signing it."
SECRET = "whsec_" + base64.b64encode(KEY).decode()
HANG = "hang"


@dataclass
class Post:
    headers: dict
    body: bytes

    @property
    def payload(self):
        return json.loads(self.body)

    @property
    def is_signed(self):
        content = f"{self.headers['webhook-id']}.{self.headers['webhook-timestamp']}.".encode() + self.body
        signature = base64.b64encode(hmac.digest(KEY, content, "sha256")).decode()
        return f"v1,{signature}" in self.headers.get("webhook-signature", "").split()


class Receiver:
    def __init__(self, url):
        self.url = url
        self.answer = 200
        """A status, HANG, or a function of the payload that gives one of them."""
        self.attempts = []
        self.accepted = []

    @property
    def settings(self):
        return webhook_settings(self.url)

    def payloads(self, kind=None):
        return [post.payload for post in self.accepted if kind in (None, post.payload["type"])]

    async def until(self, kind=None, count=1):
        """The accepted payloads of that type, once there are so many."""
        await eventually(lambda: len(self.payloads(kind)) >= count)
        return self.payloads(kind)

    async def receive(self, request):
        post = Post(dict(request.headers), await request.read())
        self.attempts.append(post)
        status = self.answer(post.payload) if callable(self.answer) else self.answer
        if status == HANG:
            await asyncio.Event().wait()
        if status == 200:
            self.accepted.append(post)
        return web.Response(status=status, text=self.url, headers={"Location": self.url})


def webhook_settings(*urls):
    return {"webhook_urls": SecretStr(",".join(urls)), "webhook_secret": SecretStr(SECRET)}


@asynccontextmanager
async def loopback_receiver():
    listener = listen("127.0.0.1", 0)
    receiver, app = Receiver(f"{url_of(listener)}/hooks/secret-path"), web.Application()
    app.router.add_post("/hooks/secret-path", receiver.receive)
    await (runner := web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)).setup()
    await web.SockSite(runner, listener).start()
    try:
        yield receiver
    finally:
        await runner.cleanup()
