"""A response that is written in chunks. A failure before the first chunk is an ordinary error, with its status."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from tiltyard_process.tasks import cancel_and_wait
from tiltyard_service.http_server import cancel_on_disconnect

LONGEST_SILENCE = 15.0
"""Seconds. Proxies drop a connection that is silent for 30 or 60, and refusals come well within this."""

Write = Callable[[Callable[[str], None]], Coroutine[Any, Any, None]]


class _Stream(StreamingResponse):
    writing: asyncio.Task[None]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await cancel_on_disconnect(Request(scope, receive), self.stream_response(send))
        except HTTPException:
            pass  # The caller hung up.
        finally:
            await cancel_and_wait(self.writing)


async def streamed(
    request: Request,
    write: Write,
    on_error: Callable[[HTTPException], str],
    media_type: str,
    keep_alive: str | None = None,
) -> StreamingResponse:
    """`write` is given a function that sends, and is cancelled if the client hangs up.

    `keep_alive` is sent after each LONGEST_SILENCE. If `write` fails after anything was sent, `on_error` gives the
    stream's last chunk.
    """
    chunks: asyncio.Queue[str | None] = asyncio.Queue()
    writing = asyncio.create_task(write(chunks.put_nowait))
    writing.add_done_callback(lambda _: chunks.put_nowait(None))

    async def next_chunk() -> str | None:
        try:
            async with asyncio.timeout(LONGEST_SILENCE if keep_alive else None):
                return await chunks.get()
        except TimeoutError:
            return keep_alive

    async def body(chunk: str | None) -> AsyncIterator[str]:
        while chunk is not None:
            yield chunk
            chunk = await next_chunk()
        try:
            writing.result()
        except HTTPException as error:
            yield on_error(error)

    try:
        first = await cancel_on_disconnect(request, next_chunk())
        if first is None:
            writing.result()
    except BaseException:
        await cancel_and_wait(writing)
        raise
    response = _Stream(
        body(first), media_type=media_type, headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    )
    response.writing = writing
    return response
