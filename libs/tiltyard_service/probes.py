"""Liveness, readiness and metrics, the same in every service. They need no key."""

import time
from collections.abc import Awaitable, Callable, Sequence

from fastapi import APIRouter, FastAPI, HTTPException, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiltyard.errors import TransientError
from tiltyard_process.failures import one_line
from tiltyard_process.metrics import REQUEST_SECONDS

Check = Callable[[], Awaitable[object]]
"""Raises TransientError while the service cannot do its work."""


def probe_routes(checks: Sequence[Check]) -> APIRouter:
    router = APIRouter(tags=["probes"])

    @router.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/health", summary="Ready, by the name that vLLM's clients ask for")
    @router.get("/readyz")
    async def ready() -> dict[str, str]:
        """503 while NATS, one of the service's consumers or its database is out of reach, or writes fail."""
        try:
            for check in checks:
                await check()
        except TransientError as error:
            raise HTTPException(503, one_line(error)) from error
        return {"status": "ok"}

    router.get("/metrics", response_class=Response)(metrics)
    return router


async def metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


def probe_app(checks: Sequence[Check]) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.include_router(probe_routes(checks))
    return app


class RequestTimer:
    """Middleware that measures each request, under its route's pattern."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()
        status = 500

        async def send_and_keep_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_keep_status)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            REQUEST_SECONDS.labels(route, status).observe(time.monotonic() - started)
