"""Which outside endpoints a function may point at, and with which key."""

import re

import httpx

from tiltyard.errors import PermanentError
from tiltyard_settings.model import Settings


def require_allowed(settings: Settings, url: str) -> None:
    """Refuse a URL whose host the operator has not allowed.

    The URL is read by the parser that will send the request, so the two cannot disagree about its host.
    """
    if not any(_matches(entry, url) for entry in _entries(settings.function_hosts or "")):
        host = httpx.URL(url).host
        raise PermanentError(f"Functions may not point at {host}. The operator can add it to TILTYARD_FUNCTION_HOSTS.")


def function_key(settings: Settings, url: str) -> str | None:
    if not settings.function_keys:
        return None
    for entry in _entries(settings.function_keys.get_secret_value()):
        host, _, key = entry.partition("=")
        if _matches(host, url):
            return key.strip()
    return None


def _entries(text: str) -> list[str]:
    return [entry for entry in re.split(r"[,;]", text) if entry.strip()]


def _matches(entry: str, url: str) -> bool:
    """An entry is a host, which matches on any port, or `host:port`."""
    target = httpx.URL(url)
    port = target.port or {"http": 80, "https": 443}[target.scheme]
    host = f"[{target.host}]" if ":" in target.host else target.host
    return entry.strip().lower() in (target.host, host, f"{host}:{port}")
