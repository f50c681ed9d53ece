"""Redacts secrets that a dependency or a child process quotes, as a last guard before text is shown or stored."""

import re
from collections.abc import Iterable

SHORTEST = 8
"""A shorter secret is not redacted, since that would blank ordinary words."""

_secrets: set[str] = set()


def keep_secret(values: Iterable[str | None]) -> None:
    """Have `redacted` blank these values for the rest of the process's life."""
    _secrets.update(value for value in values if value and len(value) >= SHORTEST)


def redacted(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return text


def split_urls(listing: str) -> list[str]:
    """Splits a list at its commas. One that no port precedes, and that an `@` follows, is part of a password."""
    marked = re.sub(r"(:\d{2,5}),|,(?![^/]*@)", "\\1\n", listing)
    return [url.strip() for url in marked.splitlines() if url.strip()]
