"""Checks the options in a PostgreSQL URL, which hosts write for libpq, and translates those that asyncpg lacks."""

import inspect
import ssl
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import asyncpg
from sqlalchemy import URL

from tiltyard.errors import PermanentError
from tiltyard.validation import describe_unknown

CONNECT_SECONDS = 10.0
SUPABASE_TRANSACTION_PORT = 6543

_TLS_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_TLS = ("sslmode", *_TLS_FILES, "sslpassword", "sslnegotiation", "ssl_min_protocol_version", "ssl_max_protocol_version")
_READ_BY_ASYNCPG = (*_TLS, "application_name", "options")
"""It reads these only from a URL of its own, and SQLAlchemy would pass them as arguments."""
_CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    # asyncpg has neither of these two, which matters only where the URL requires one.
    "channel_binding": ("disable", "prefer", "require"),
    "gssencmode": ("disable", "prefer", "require"),
}
# asyncpg has no keepalive options, and always uses UTF-8. `supa` only tags a URL's origin.
_KEEPALIVES = ("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count")
_IGNORED = ("client_encoding", *_KEEPALIVES, "supa")
_TRANSLATED = (*_READ_BY_ASYNCPG, *_IGNORED, "channel_binding", "gssencmode", "connect_timeout", "pgbouncer")
_NATIVE = (*inspect.signature(asyncpg.connect).parameters, "prepared_statement_cache_size")


def for_asyncpg(url: URL) -> tuple[URL, dict[str, Any]]:
    """The URL without libpq's options, and the arguments that stand for them."""
    options = {name: values[-1] for name, values in url.normalized_query.items()}
    for name, value in options.items():
        _check_option(name, value)
    if options.get("channel_binding") == "require":
        options = _verifying_the_server(options)
        url = url.difference_update_query(["ssl"])  # asyncpg's own name for the mode would override ours.
    passed_on = {name: options[name] for name in _READ_BY_ASYNCPG if name in options}
    timeout = int(options.get("connect_timeout", 0)) or CONNECT_SECONDS  # No limit would hang a service for good.
    arguments: dict[str, Any] = {"dsn": f"postgresql://?{urlencode(passed_on)}", "timeout": timeout}
    if options.get("sslrootcert") == "system":
        arguments["ssl"] = _trusting_the_system(options)
    if options.get("pgbouncer") == "true" or url.port == SUPABASE_TRANSACTION_PORT:
        # Each transaction may get another connection, which lacks our prepared statements and has others' names.
        arguments |= {"statement_cache_size": 0, "prepared_statement_cache_size": 0}
        arguments["prepared_statement_name_func"] = lambda: f"tiltyard_{uuid.uuid4().hex}"
    return url.difference_update_query(_TRANSLATED), arguments


def _check_option(name: str, value: str) -> None:
    """asyncpg would send an unknown option to the server, and its errors for the others would pass for an outage."""
    if name not in (*_TRANSLATED, *_NATIVE):
        raise _refusal(describe_unknown("option", name, _TRANSLATED))
    if name in _CHOICES and value not in _CHOICES[name]:
        raise _refusal(describe_unknown(name, value, _CHOICES[name]))
    if name in _TLS_FILES and (name, value) != ("sslrootcert", "system") and not Path(value).is_file():
        raise _refusal(f"{name} names {value}, which is no file on this machine")
    if name == "connect_timeout" and not value.isdecimal():
        raise _refusal("connect_timeout should be a whole number of seconds")
    if (name, value) == ("gssencmode", "require"):
        raise _refusal("gssencmode=require is not supported. Use sslmode=verify-full")


def _refusal(cause: str) -> PermanentError:
    return PermanentError(f"TILTYARD_DATABASE_URL: {cause}")


def _verifying_the_server(options: dict[str, str]) -> dict[str, str]:
    """Channel binding proves that nobody sits between us and the server. So does a verified certificate."""
    mode = options.get("sslmode", options.get("ssl", "prefer"))
    if mode == "disable":
        raise _refusal("channel_binding=require needs TLS. Remove sslmode=disable")
    verifying = "verify-full" if mode in ("allow", "prefer", "require") else mode
    return {"sslrootcert": "system"} | options | {"sslmode": verifying}


def _trusting_the_system(options: dict[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if "sslcert" in options:
        context.load_cert_chain(options["sslcert"], options.get("sslkey"), options.get("sslpassword"))
    return context
