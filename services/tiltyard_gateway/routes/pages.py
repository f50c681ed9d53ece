"""The web pages, and signing in to them. Every page is one shell, which its script fills from the API."""

import json
from pathlib import Path

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import FileResponse, RedirectResponse
from pydantic import BaseModel

from tiltyard.stages import STAGES, pipeline_of
from tiltyard_gateway.auth.sessions import (
    CSRF_HEADER,
    csrf_token,
    drop_key_cookie,
    end_session,
    session_token,
    start_session,
)
from tiltyard_gateway.auth.tokens import session_store, ticket_store
from tiltyard_gateway.dependencies import Admin, CurrentGateway
from tiltyard_gateway.errors import Forbidden, NotFound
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


@router.post("/sign-in/tickets")
async def create_ticket(request: Request, gateway: CurrentGateway, caller: Admin) -> dict[str, str]:
    """The ticket for a sign-in link. Only an admin gets one: with a link, any site can sign its visitors in."""
    if request.state.by_session:  # It could outlive its own sign-out.
        raise Forbidden("A session cannot make a sign-in link. Use a key, as `tiltyard open` does.")
    return {"ticket": await ticket_store(gateway.keys).issue(caller)}


@router.get("/sign-in")
async def follow_link(request: Request, gateway: CurrentGateway, ticket: str = "") -> Response:
    caller = await ticket_store(gateway.keys).redeem(ticket)
    if caller is None:
        return RedirectResponse("/?expired", 303)
    response = RedirectResponse("/", 303)
    await start_session(request, response, gateway.keys, caller)
    return response


@router.get("/session")
async def session(request: Request, response: Response, gateway: CurrentGateway) -> dict[str, str | None]:
    """Who is signed in. Every page asks this first."""
    response.headers["Cache-Control"] = "no-store"
    drop_key_cookie(request, response)
    token = session_token(request)
    caller = await session_store(gateway.keys).holder(token) if token else None
    if token is None or caller is None:
        return {"role": None}
    identity = {"name": caller.name, "owner": caller.owner, "role": caller.role, "arena": caller.held_to}
    return identity | {"csrf": csrf_token(token)}


async def _from_our_page(request: Request) -> None:
    """Without this check, another site could sign a visitor in under a key of its own."""
    if CSRF_HEADER not in request.headers:
        raise Forbidden(f"Send the header {CSRF_HEADER}")


@router.post("/session", dependencies=[Depends(_from_our_page)])
async def sign_in(body: SignIn, request: Request, response: Response, gateway: CurrentGateway) -> dict[str, str]:
    caller = await gateway.keys.identify(body.key)
    gateway.rate_limiter.count_request(caller)
    await start_session(request, response, gateway.keys, caller)
    return {"role": caller.role}


@router.delete("/session", dependencies=[Depends(_from_our_page)])
async def sign_out(request: Request, response: Response, gateway: CurrentGateway) -> dict[str, None]:
    await end_session(request, response, gateway.keys)
    return {"role": None}
