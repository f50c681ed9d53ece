"""A response that is written bit by bit. A failure before the first bit is an ordinary error, with its status."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from tiltyard_service.http_server import cancel_on_disconnect
from tiltyard_tasks import cancel_and_wait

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
    request: Request, write: Write, last_words: Callable[[HTTPException], str], media_type: str
) -> StreamingResponse:
    """`write` is given a function that sends, and is cancelled if the client hangs up."""
    bits: asyncio.Queue[str | None] = asyncio.Queue()
    writing = asyncio.create_task(write(bits.put_nowait))
    writing.add_done_callback(lambda _: bits.put_nowait(None))

    async def body(bit: str | None) -> AsyncIterator[str]:
        while bit is not None:
            yield bit
            bit = await bits.get()
        try:
            writing.result()
        except HTTPException as error:
            yield last_words(error)

    try:
        if (first := await cancel_on_disconnect(request, bits.get())) is None:
            writing.result()
    except BaseException:
        await cancel_and_wait(writing)
        raise
    response = _Stream(
        body(first), media_type=media_type, headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    )
    response.writing = writing
    return response
