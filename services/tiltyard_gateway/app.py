"""The application: its routes, and the one place where errors become responses."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from tiltyard.errors import PermanentError, TransientError
from tiltyard.validation import describe_invalid
from tiltyard_gateway.parts import Parts
from tiltyard_gateway.routes import arena, chat, models, probes


def create_app(parts: Parts) -> FastAPI:
    app = FastAPI(title="Tiltyard", version=version("tiltyard"), redoc_url=None)
    app.state.parts = parts
    for routes in (probes, arena, chat, models):
        app.include_router(routes.router)
    for kind in (RequestValidationError, PermanentError, TransientError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _respond)
    return app


async def _respond(request: Request, error: Exception) -> JSONResponse:
    match error:
        case RequestValidationError():
            status, detail = 422, describe_invalid(map(_without_source, error.errors()))
        case PermanentError():
            status, detail = 422, str(error)
        case TransientError():
            status, detail = 503, f"{error}. Try again shortly."
        case ClientDisconnect():
            status, detail = 499, "The caller hung up"
        case _:
            status, detail = 500, "The gateway failed. Its log has the cause."
    return JSONResponse({"detail": detail}, status)


def _without_source(finding: dict[str, Any]) -> dict[str, Any]:
    """FastAPI puts `body` or `query` before each field's name. It stays only where it is all there is to name."""
    named = len(finding["loc"]) > 1 or finding["type"] == "value_error"
    return finding | {"loc": finding["loc"][1:]} if named else finding
