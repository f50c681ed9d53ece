"""The application: its routes, and the one place where errors become responses."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tiltyard.errors import PermanentError, TransientError
from tiltyard.secrecy import redacted
from tiltyard.validation import describe_invalid
from tiltyard_gateway.chat.openai_format import error_body
from tiltyard_gateway.dependencies import Parts
from tiltyard_gateway.routes import arena, chat, events, keys, openai, pages, previews, submissions
from tiltyard_service.probes import Check, RequestTimer, probe_routes


def create_app(parts: Parts, checks: Sequence[Check] = ()) -> FastAPI:
    app = FastAPI(title="Tiltyard", version=version("tiltyard"), docs_url=None, redoc_url=None)
    app.state.parts = parts
    app.add_middleware(RequestTimer)
    app.include_router(probe_routes(checks))
    for routes in (arena, chat, events, keys, previews, submissions, openai, pages):
        app.include_router(routes.router)
    for kind in (HTTPException, RequestValidationError, PermanentError, TransientError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _respond)
    return app


async def _respond(request: Request, error: Exception) -> JSONResponse:
    headers = None
    match error:
        case HTTPException():
            status, detail, headers = error.status_code, error.detail, error.headers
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
    detail = redacted(detail)
    if request.scope["path"].startswith(
        "/v1/"
    ):  # OpenAI's clients know an invalid request as 400, and would retry a 409.
        status = 400 if status in (409, 422) else status
        return JSONResponse(error_body(status, detail), status, headers)
    return JSONResponse({"detail": detail}, status, headers)


def _without_source(finding: dict[str, Any]) -> dict[str, Any]:
    """FastAPI puts `body` or `query` before each field's name. It stays only where it is all there is to name."""
    named = len(finding["loc"]) > 1 or finding["type"] == "value_error"
    return finding | {"loc": finding["loc"][1:]} if named else finding
