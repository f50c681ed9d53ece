"""The last guard of secrets: what a dependency or a child process quotes is blanked before it is shown or kept."""

from collections.abc import Iterable

SHORTEST = 8
"""A shorter one would blank ordinary words."""

_secrets: set[str] = set()


def keep_secret(values: Iterable[str | None]) -> None:
    _secrets.update(value for value in values if value and len(value) >= SHORTEST)


def redacted(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return text
