"""Reads every request body as JSON, whatever its Content-Type says and however an editor encoded it."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute

from tiltyard.errors import PermanentError
from tiltyard.validation import parse_json

DEEPEST = 32
LARGEST_BODY = 2**20
LARGEST_EVALUATION = 16 * 2**20


class _JsonRequest(Request):
    """Reads a body within its limits. It raises HTTPException, since FastAPI turns any other error into a bare 400."""

    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            limit = LARGEST_EVALUATION if self.scope["path"].endswith("/evaluate") else LARGEST_BODY
            received = bytearray()
            async for chunk in self.stream():
                received += chunk
                if len(received) > limit:
                    raise HTTPException(413, f"The body is larger than {limit:,} bytes. Send less.")
            self._body = bytes(received)
        return self._body

    async def json(self) -> Any:
        try:
            value = parse_json(await self.body(), "The body")
        except PermanentError as error:
            raise HTTPException(422, str(error)) from error
        if _is_deeper_than(DEEPEST, value):
            raise HTTPException(422, f"The body is nested too deeply: at most {DEEPEST} levels are read.")
        return value


def _is_deeper_than(levels: int, value: Any) -> bool:
    level = [value]
    for _ in range(levels + 1):
        containers = [part for part in level if isinstance(part, dict | list)]
        if not containers:
            return False
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    return True


class JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_json(request: Request) -> Response:
            others = [header for header in request.scope["headers"] if header[0] != b"content-type"]
            request.scope["headers"] = [*others, (b"content-type", b"application/json")]
            return await handle(_JsonRequest(request.scope, request.receive))

        return handle_as_json
