"""Signing in to the web pages, and out of them."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from tiltyard_gateway.auth.sessions import COOKIE, end_session, require_our_page, session_token, start_session
from tiltyard_gateway.auth.tokens import TOKEN_LENGTH, session_store, ticket_store
from tiltyard_gateway.dependencies import Admin, CurrentGateway
from tiltyard_gateway.errors import Forbidden
from tiltyard_gateway.routes.json_body import JsonRoute

router = APIRouter(route_class=JsonRoute, include_in_schema=False)


class SignIn(BaseModel):
    key: str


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
        return RedirectResponse("/?expired" if len(ticket) == TOKEN_LENGTH else "/?incomplete", 303)
    response = RedirectResponse("/", 303)
    csrf = await start_session(request, response, gateway.keys, caller)
    response.headers["Location"] = f"/#csrf={csrf}"  # A browser sends a fragment to no server, not even in Referer.
    return response


@router.get("/session")
async def session(request: Request, response: Response, gateway: CurrentGateway) -> dict[str, str | None]:
    """Who is signed in. Every page asks this first."""
    response.headers["Cache-Control"] = "no-store"
    token = session_token(request)
    if token is None:
        return {"role": None}
    sessions = session_store(gateway.keys)
    caller = await sessions.holder(token)
    if caller is None:
        cause = await sessions.why_key_ended(token)
        return {"role": None, "cause": cause} if cause else {"role": None}
    return {"name": caller.name, "owner": caller.owner, "role": caller.role, "arena": caller.held_to}


@router.post("/session")
async def sign_in(body: SignIn, request: Request, response: Response, gateway: CurrentGateway) -> dict[str, str]:
    require_our_page(request)  # Or another site could sign a visitor in under a key of its own.
    caller = await gateway.keys.identify(body.key)
    gateway.rate_limiter.count_request(caller)
    return {"role": caller.role, "csrf": await start_session(request, response, gateway.keys, caller)}


@router.delete("/session")
async def sign_out(request: Request, response: Response, gateway: CurrentGateway) -> dict[str, None]:
    require_our_page(request)
    await end_session(request, gateway.keys)
    response.delete_cookie(COOKIE)
    return {"role": None}
