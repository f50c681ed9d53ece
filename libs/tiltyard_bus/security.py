"""How a service proves itself to NATS, and how it knows that the server is the right one."""

import re
import ssl
from pathlib import Path
from urllib.parse import unquote, urlsplit

from faststream.nats.security import NatsCredentials, NatsSecurity, NatsToken, NatsUserPassword

from tiltyard.errors import PermanentError
from tiltyard_process.failures import one_line
from tiltyard_process.secrecy import keep_secret, split_urls
from tiltyard_process.settings import Settings
from tiltyard_process.textfiles import read_text

MAX_CREDENTIALS_BYTES = 2**16


def server_urls(listing: str) -> list[str]:
    return [url if "://" in url else f"nats://{url}" for url in split_urls(listing)]


def without_credentials(urls: list[str]) -> list[str]:
    return [re.sub("://.*@", "://", url) for url in urls]


def security_for(urls: list[str], settings: Settings) -> NatsSecurity:
    """A cluster has one set of users, so the first URL that names one speaks for all."""
    context = _tls_context(settings)
    if settings.nats_credentials:
        return _from_credentials_file(settings.nats_credentials, context)
    for url in map(urlsplit, urls):
        if url.username and url.password is not None:
            return NatsUserPassword(unquote(url.username), unquote(url.password), ssl_context=context)
        if url.username:
            return NatsToken(unquote(url.username), ssl_context=context)
    return NatsSecurity(ssl_context=context)


def _from_credentials_file(file: Path, context: ssl.SSLContext | None) -> NatsSecurity:
    text = read_text(file, max_bytes=MAX_CREDENTIALS_BYTES)
    keep_secret([line for line in text.split() if line.startswith("SU")])  # The seed.
    try:
        return NatsCredentials.from_raw(text, ssl_context=context)
    except ValueError:
        raise PermanentError(
            f"{file} lacks a user's JWT or seed. Set TILTYARD_NATS_CREDENTIALS to a file from `nsc generate creds`."
        ) from None


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    """Without one, a `tls://` server is checked against the system's authorities."""
    if not (settings.nats_ca or settings.nats_cert):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.nats_ca)
    except OSError as error:
        raise PermanentError(
            f"Cannot read the certificates in {settings.nats_ca} ({one_line(error)}). Check TILTYARD_NATS_CA."
        ) from error
    if settings.nats_cert:
        try:
            context.load_cert_chain(settings.nats_cert, settings.nats_key, password="")  # Or OpenSSL would prompt.
        except OSError as error:
            raise PermanentError(
                f"Cannot read the certificate {settings.nats_cert} or its key ({one_line(error)}). "
                "Check TILTYARD_NATS_CERT and TILTYARD_NATS_KEY: both must be PEM, without a passphrase."
            ) from error
    return context
