"""The web pages, and signing in to them. Every page is one shell, which its script fills from the API."""

import json
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from pydantic import BaseModel

from tiltyard.stages import STAGES, pipeline_of
from tiltyard_auth.sign_in_links import is_valid
from tiltyard_gateway.auth.sessions import COOKIE, CSRF_HEADER, csrf_token, key_in_cookie, set_session_cookie
from tiltyard_gateway.dependencies import CurrentGateway
from tiltyard_gateway.errors import Forbidden, NotFound, Unauthenticated
from tiltyard_gateway.routes.json_body import JsonRoute

router = APIRouter(route_class=JsonRoute, include_in_schema=False)

_WEB = Path(__file__).parent.parent / "web"
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {path.relative_to(_WEB).as_posix(): path for path in _WEB.rglob("*") if path.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class SignIn(BaseModel):
    key: str


@router.get("/")
@router.get("/docs")
@router.get("/ui/{_:path}")
async def page() -> Response:
    return FileResponse(_WEB / "index.html", headers=_HEADERS)


@router.get("/static/stages.js")
async def stages_module() -> Response:
    """The declaration of the stages, as a module that the pages import."""
    labels = {spec.stage: spec.label for spec in STAGES.values()}
    pipelines = {kind: pipeline_of(kind) for kind in ("basic", "blend", "function")}
    source = f"export const LABELS = {json.dumps(labels)};\nexport const PIPELINES = {json.dumps(pipelines)};\n"
    return Response(source, headers=_HEADERS, media_type=_TYPES[".js"])


@router.get("/static/{name:path}")
async def static_file(name: str) -> Response:
    if name not in _FILES:
        raise NotFound("There is no such file")
    return FileResponse(_FILES[name], headers=_HEADERS, media_type=_TYPES[_FILES[name].suffix])


@router.get("/sign-in")
async def follow_link(request: Request, gateway: CurrentGateway, ticket: str = "") -> Response:
    if not is_valid(ticket, gateway.keys.admin):
        return RedirectResponse("/?expired", 303)
    response = RedirectResponse("/", 303)
    set_session_cookie(request, response, gateway.keys.admin)
    return response


@router.get("/session")
async def session(request: Request, response: Response, gateway: CurrentGateway) -> dict[str, str | None]:
    response.headers["Cache-Control"] = "no-store"
    key = key_in_cookie(request)
    with suppress(Unauthenticated):
        caller = await gateway.keys.identify(key)
        return {"name": caller.name, "owner": caller.owner, "role": caller.role, "csrf": csrf_token(key or "")}
    return {"role": None}


async def _from_our_page(request: Request) -> None:
    """Without this check, another site could sign a visitor in under a key of its own."""
    if CSRF_HEADER not in request.headers:
        raise Forbidden(f"Send the header {CSRF_HEADER}")


@router.post("/session", dependencies=[Depends(_from_our_page)])
async def sign_in(body: SignIn, request: Request, response: Response, gateway: CurrentGateway) -> dict[str, str]:
    caller = await gateway.keys.identify(body.key)
    set_session_cookie(request, response, body.key)
    return {"role": caller.role}


@router.delete("/session", dependencies=[Depends(_from_our_page)])
async def sign_out(response: Response) -> dict[str, None]:
    response.delete_cookie(COOKIE)
    return {"role": None}
