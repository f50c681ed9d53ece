"""The ticket in the link that signs the admin in. The link is printed, so it holds no key, and lasts only an hour."""

import hmac
import time

LIFETIME = 3600


def signature(key: str, text: str) -> str:
    return hmac.new(key.encode(errors="replace"), text.encode(errors="replace"), "sha256").hexdigest()[:32]


def sign_in_link(url: str, admin_key: str) -> str:
    expiry = str(int(time.time()) + LIFETIME)
    return f"{url}/sign-in?ticket={expiry}.{signature(admin_key, expiry)}"


def is_valid(ticket: str, admin_key: str) -> bool:
    expiry, _, presented = ticket.partition(".")
    if not hmac.compare_digest(presented.encode(errors="replace"), signature(admin_key, expiry).encode()):
        return False
    return int(expiry) > time.time()
