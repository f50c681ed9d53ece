"""Reads the two webhook settings. Both are secrets, so no error quotes them."""

import base64
import re

import httpx
from pydantic import SecretStr

SECRET_PREFIX = "whsec_"
MIN_KEY_BYTES = 24
"""Standard Webhooks asks for this many."""


def split_list(text: str) -> list[str]:
    return re.findall(r"[^,\s]+", text)


def parse_urls(setting: SecretStr | None) -> list[str]:
    """The distinct URLs, in their order."""
    urls = split_list(setting.get_secret_value()) if setting else []
    for number, url in enumerate(urls, 1):
        if not _is_http_url(url):
            raise ValueError(
                f"entry {number} should be a URL that begins with https:// or http://. "
                "Separate URLs with commas, and write a comma inside one as %2C"
            )
    return list(dict.fromkeys(urls))


def _is_http_url(text: str) -> bool:
    try:
        url = httpx.URL(text)
        return url.scheme in ("http", "https") and bool(url.host) and 0 <= (url.port or 0) < 2**16
    except (httpx.InvalidURL, ValueError):
        return False


def parse_signing_keys(setting: SecretStr | None) -> list[bytes]:
    """Decode one or more secrets of the form `whsec_BASE64`. As in the standard's libraries, the prefix is optional."""
    text = setting.get_secret_value() if setting else ""
    return [_decode_key(secret) for secret in split_list(text)]


def _decode_key(secret: str) -> bytes:
    encoded = secret.removeprefix(SECRET_PREFIX)
    padding = "=" * (-len(encoded) % 4)
    try:
        key = base64.b64decode(encoded + padding, validate=True)
    except ValueError:
        key = b""
    if len(key) < MIN_KEY_BYTES:
        raise ValueError(
            f"should be {SECRET_PREFIX} and then at least {MIN_KEY_BYTES} bytes in base64. "
            f'Make one with: echo "{SECRET_PREFIX}$(openssl rand -base64 32)"'
        )
    return key
