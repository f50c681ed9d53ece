"""The private files in the home: generated secrets, and `connection.json`, by which commands find the gateway."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from tiltyard.errors import PermanentError
from tiltyard.validation import parse_json, validate
from tiltyard_process.secrecy import keep_secret
from tiltyard_process.settings.model import Settings


class Connection(BaseModel, frozen=True):
    """Where a gateway and its bus are, and the key for the gateway."""

    url: str
    api_key: str
    nats_url: str | None = None


def connection_file(settings: Settings) -> Path:
    return settings.home / "connection.json"


def find_connection(settings: Settings) -> Connection:
    """Find the gateway that the settings name, or else the one that runs on this home."""
    key = settings.api_key.get_secret_value() if settings.api_key else None
    if settings.url and key:
        return Connection(url=settings.url, api_key=key)
    local = _read_connection_file(settings)
    # The home's key is never sent to another server.
    if settings.url and (local is None or local.url != settings.url.rstrip("/")):
        raise PermanentError("TILTYARD_URL is set, but there is no key for it. Set TILTYARD_API_KEY too.")
    if local is None:
        raise PermanentError(
            f"Tiltyard is not running on {settings.home}. Start it with `tiltyard up`, "
            "or set TILTYARD_URL and TILTYARD_API_KEY."
        )
    return local.model_copy(update={"api_key": key or local.api_key})


def find_nats_url(settings: Settings) -> str:
    """Find the bus, for the operator's commands that work on it directly."""
    if settings.nats_url:
        return settings.nats_url.get_secret_value()
    local = _read_connection_file(settings)
    if local and local.nats_url:
        return local.nats_url
    raise PermanentError(
        f"Tiltyard is not running on {settings.home}. Start it with `tiltyard up`, or set TILTYARD_NATS_URL."
    )


def reaches_only_gateway(settings: Settings) -> bool:
    """Whether the settings name a gateway whose bus is out of reach. A home's bus does not stand in for another's."""
    if settings.nats_url or not settings.url:
        return False
    local = _read_connection_file(settings)
    if local is None or local.nats_url is None:
        return True
    return settings.api_key is not None and local.url != settings.url.rstrip("/")


def _read_connection_file(settings: Settings) -> Connection | None:
    file = connection_file(settings)
    if not file.exists():
        return None
    return validate(Connection, parse_json(file.read_bytes(), str(file)))


@contextmanager
def connection_file_written(settings: Settings, connection: Connection) -> Iterator[None]:
    """Keep `connection.json` in the home while the block runs."""
    file = connection_file(settings)
    with _private_temporary_file(file, connection.model_dump_json(indent=2) + "\n") as temporary:
        temporary.replace(file)
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def generated_secret(settings: Settings, name: str) -> str:
    """Read a secret from the home, generating it on first use. Of two processes that race, both get the winner's."""
    settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)  # As a mere parent, it would get the usual mode.
    file = settings.home / "secrets" / name
    with _private_temporary_file(file, f"ty{secrets.token_hex(24)}") as temporary, suppress(FileExistsError):
        os.link(temporary, file)
    secret = file.read_text().strip()
    keep_secret([secret])
    return secret


def admin_key(settings: Settings) -> str:
    return settings.admin_key.get_secret_value() if settings.admin_key else generated_secret(settings, "admin_key")


@contextmanager
def _private_temporary_file(file: Path, text: str) -> Iterator[Path]:
    """Write `text` beside `file`, so that it can be put in place whole."""
    file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor, name = tempfile.mkstemp(dir=file.parent)  # Mode 600 from the start.
    with os.fdopen(descriptor, "w") as stream:
        stream.write(text)
    try:
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)
