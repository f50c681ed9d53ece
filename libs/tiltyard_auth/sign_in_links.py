"""The ticket in the link that signs the admin in. The link is printed, so it holds no key, and lasts only an hour."""

import hmac
import time

LIFETIME = 3600


def signature(key: str, text: str) -> str:
    return hmac.new(key.encode(errors="replace"), text.encode(errors="replace"), "sha256").hexdigest()[:32]


def sign_in_link(url: str, admin_key: str) -> str:
    end = str(int(time.time()) + LIFETIME)
    return f"{url}/sign-in?ticket={end}.{signature(admin_key, end)}"


def is_valid(ticket: str, admin_key: str) -> bool:
    end, _, signed = ticket.partition(".")
    return (
        hmac.compare_digest(signed.encode(errors="replace"), signature(admin_key, end).encode())
        and int(end) > time.time()
    )
