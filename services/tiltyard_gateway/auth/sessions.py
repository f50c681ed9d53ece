"""A browser's session: two random tokens, of which neither counts alone, even on GET.

One is in a cookie, which scripts cannot read, but which browsers send to every port of the host. The other is given
once, at sign-in. Our page keeps it in its own origin's storage and sends it in a header, as no other site can.
"""

from fastapi import Request, Response

from tiltyard_gateway.auth.keys import Caller, KeyStore
from tiltyard_gateway.auth.tokens import SESSION_LIFETIME, new_token, session_store
from tiltyard_gateway.errors import Forbidden, Unauthenticated

COOKIE = "tiltyard_session"
CSRF_HEADER = "Tiltyard-Csrf"


def session_token(request: Request) -> str | None:
    cookie = request.cookies.get(COOKIE)
    return _joined(cookie, request.headers.get(CSRF_HEADER, "")) if cookie else None


def _joined(cookie: str, csrf: str) -> str:
    return f"{cookie}.{csrf}"


def require_our_page(request: Request) -> None:
    if CSRF_HEADER not in request.headers:
        raise Forbidden(f"This request did not come from Tiltyard's own page, which sends the header {CSRF_HEADER}.")


async def identify_session(request: Request, session: str, keys: KeyStore) -> Caller:
    require_our_page(request)
    caller = await session_store(keys).holder(session)
    if caller is None:
        raise Unauthenticated("This session has ended. Reload the page, and sign in again.")
    return caller


async def start_session(request: Request, response: Response, keys: KeyStore, caller: Caller) -> str:
    """Sign the browser in, and return its CSRF token. A session that the request shows ends."""
    await end_session(request, keys)
    cookie, csrf = new_token(), new_token()
    await session_store(keys).issue(caller, _joined(cookie, csrf))
    secure = "https" in (request.scope["scheme"], request.headers.get("X-Forwarded-Proto"))
    max_age = int(SESSION_LIFETIME.total_seconds())
    response.set_cookie(COOKIE, cookie, max_age, secure=secure, httponly=True, samesite="strict")
    return csrf


async def end_session(request: Request, keys: KeyStore) -> None:
    """End the session that the request shows, and with it every copy of its cookie."""
    if session := session_token(request):
        await session_store(keys).redeem(session)
