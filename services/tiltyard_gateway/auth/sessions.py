"""A browser's key, in a cookie that scripts cannot read.

It counts only beside a token in a header, even on GET, since some GET routes act. Another site can neither read
the token nor send the header.
"""

import hmac
from urllib.parse import quote, unquote

from fastapi import Request, Response

from tiltyard_auth.sign_in_links import signature
from tiltyard_gateway.errors import Forbidden

COOKIE = "tiltyard_key"
CSRF_HEADER = "Tiltyard-Csrf"
LIFETIME = 30 * 86400


def csrf_token(key: str) -> str:
    return signature(key, "csrf")


def key_in_cookie(request: Request) -> str | None:
    return unquote(request.cookies.get(COOKIE, "")) or None


def session_key(request: Request) -> str | None:
    """The cookie's key, if the request proves that it comes from our own page."""
    key = key_in_cookie(request)
    token = request.headers.get(CSRF_HEADER, "")
    if key and not hmac.compare_digest(token.encode(), csrf_token(key).encode()):
        raise Forbidden("This request did not come from Tiltyard's own page. If it did, reload the page.")
    return key


def set_session_cookie(request: Request, response: Response, key: str) -> None:
    secure = "https" in (request.scope["scheme"], request.headers.get("X-Forwarded-Proto"))
    response.set_cookie(COOKIE, quote(key, safe=""), LIFETIME, secure=secure, httponly=True, samesite="strict")
