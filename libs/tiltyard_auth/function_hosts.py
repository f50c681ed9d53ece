"""Which outside endpoints a function may point at, and with which key."""

import re

import httpx

from tiltyard.errors import PermanentError
from tiltyard_settings.model import Settings


def require_allowed(settings: Settings, url: str) -> None:
    """The URL is read by the parser that will send the request, so the two cannot disagree about its host."""
    if not any(_names(entry, url) for entry in _entries(settings.function_hosts or "")):
        host = httpx.URL(url).host
        raise PermanentError(f"Functions may not point at {host}. The operator can add it to TILTYARD_FUNCTION_HOSTS.")


def key_for(settings: Settings, url: str) -> str | None:
    entries = _entries(settings.function_keys.get_secret_value() if settings.function_keys else "")
    return next(
        (key.strip() for host, _, key in (entry.partition("=") for entry in entries) if _names(host, url)), None
    )


def _entries(text: str) -> list[str]:
    return [entry for entry in re.split(r"[,;]", text) if entry.strip()]


def _names(entry: str, url: str) -> bool:
    target = httpx.URL(url)
    port = target.port or {"http": 80, "https": 443}[target.scheme]
    host = f"[{target.host}]" if ":" in target.host else target.host
    return entry.strip().lower() in (target.host, host, f"{host}:{port}")
