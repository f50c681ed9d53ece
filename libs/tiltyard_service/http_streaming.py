"""A response that is written in chunks. A failure before the first chunk is an ordinary error, with its status."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from tiltyard.errors import TiltyardError
from tiltyard_process.tasks import cancel_and_wait
from tiltyard_service.http_server import cancel_on_disconnect

LONGEST_SILENCE = 15.0
"""Seconds. Proxies drop a connection that is silent for 30 or 60, and refusals come well within this."""


class WrittenStream(StreamingResponse):
    """`write` is given a function that sends, and is cancelled if the client hangs up.

    `keep_alive` is sent after each LONGEST_SILENCE. If `write` fails after anything was sent, `on_error` gives the
    stream's last chunk.
    """

    def __init__(
        self,
        write: Callable[[Callable[[str], None]], Coroutine[Any, Any, None]],
        on_error: Callable[[Any], str],
        media_type: str,
        keep_alive: str | None = None,
    ) -> None:
        super().__init__((), media_type=media_type, headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})
        self._write, self._on_error, self._keep_alive = write, on_error, keep_alive
        self._chunks: asyncio.Queue[str | None] = asyncio.Queue()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        writing = asyncio.create_task(self._write(self._chunks.put_nowait))
        writing.add_done_callback(lambda _: self._chunks.put_nowait(None))
        try:
            first = await cancel_on_disconnect(request, self._next_chunk())
            if first is None:
                writing.result()
            self.body_iterator = self._from(first, writing)
            with suppress(HTTPException):  # The caller hung up.
                await cancel_on_disconnect(request, self.stream_response(send))
        finally:
            await cancel_and_wait(writing)

    async def _next_chunk(self) -> str | None:
        try:
            async with asyncio.timeout(LONGEST_SILENCE if self._keep_alive else None):
                return await self._chunks.get()
        except TimeoutError:
            return self._keep_alive

    async def _from(self, chunk: str | None, writing: asyncio.Task[None]) -> AsyncIterator[str]:
        while chunk is not None:
            yield chunk
            chunk = await self._next_chunk()
        try:
            writing.result()
        except (HTTPException, TiltyardError) as error:  # No exception handler can answer any more.
            yield self._on_error(error)
