"""A browser's session: a random token, in a cookie that scripts cannot read.

It counts only beside a CSRF token in a header, even on GET, since some GET routes act. Another site can neither read
that token nor send the header.
"""

import hmac

from fastapi import Request, Response

from tiltyard_gateway.auth.keys import Caller, KeyStore
from tiltyard_gateway.auth.tokens import SESSION_LIFETIME, session_store
from tiltyard_gateway.errors import Forbidden, Unauthenticated

COOKIE = "tiltyard_session"
CSRF_HEADER = "Tiltyard-Csrf"
_KEY_COOKIE = "tiltyard_key"
"""Version 0.1.0 kept the key itself in this cookie. It counts for nothing, and browsers are told to drop it."""


def session_token(request: Request) -> str | None:
    return request.cookies.get(COOKIE) or None


def csrf_token(session: str) -> str:
    return hmac.new(session.encode(errors="replace"), b"csrf", "sha256").hexdigest()


async def identify_session(request: Request, session: str, keys: KeyStore) -> Caller:
    """The session's caller, if the request proves that it comes from our own page."""
    presented = request.headers.get(CSRF_HEADER, "")
    if not hmac.compare_digest(presented.encode(), csrf_token(session).encode()):
        raise Forbidden("This request did not come from Tiltyard's own page. If it did, reload the page.")
    caller = await session_store(keys).holder(session)
    if caller is None:
        raise Unauthenticated("This session has ended. Reload the page, and sign in again.")
    return caller


async def start_session(request: Request, response: Response, keys: KeyStore, caller: Caller) -> None:
    """Sign the browser in. A session that it had ends, since it could no longer sign out of that one."""
    await _end_stored_session(request, keys)
    session = await session_store(keys).issue(caller)
    secure = "https" in (request.scope["scheme"], request.headers.get("X-Forwarded-Proto"))
    max_age = int(SESSION_LIFETIME.total_seconds())
    response.set_cookie(COOKIE, session, max_age, secure=secure, httponly=True, samesite="strict")


async def end_session(request: Request, response: Response, keys: KeyStore) -> None:
    """Sign the browser out, and with it every copy of its cookie."""
    await _end_stored_session(request, keys)
    response.delete_cookie(COOKIE)


def drop_key_cookie(request: Request, response: Response) -> None:
    if _KEY_COOKIE in request.cookies:
        response.delete_cookie(_KEY_COOKIE)


async def _end_stored_session(request: Request, keys: KeyStore) -> None:
    if session := session_token(request):
        await session_store(keys).redeem(session)
