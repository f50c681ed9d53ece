"""The private files in the home: generated secrets, and `connection.json`, by which commands find the gateway."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from tiltyard.errors import PermanentError
from tiltyard.secrecy import keep_secret
from tiltyard.validation import parse_json, validate
from tiltyard_settings.model import Settings


class Connection(BaseModel, frozen=True):
    url: str
    api_key: str
    nats_url: str | None = None


def connection_file(settings: Settings) -> Path:
    return settings.home / "connection.json"


def find_connection(settings: Settings) -> Connection:
    """The settings where they say, else the gateway that runs on this home."""
    key = settings.api_key.get_secret_value() if settings.api_key else None
    if settings.url and key:
        return Connection(url=settings.url, api_key=key)
    file = connection_file(settings)
    local = validate(Connection, parse_json(file.read_bytes(), str(file))) if file.exists() else None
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
    """For the operator's commands, which work on the bus itself."""
    if settings.nats_url:
        return settings.nats_url.get_secret_value()
    if (file := connection_file(settings)).exists() and (
        url := validate(Connection, parse_json(file.read_bytes(), str(file))).nats_url
    ):
        return url
    raise PermanentError(
        f"Tiltyard is not running on {settings.home}. Start it with `tiltyard up`, or set TILTYARD_NATS_URL."
    )


@contextmanager
def connection_file_written(settings: Settings, connection: Connection) -> Iterator[None]:
    """Keep `connection.json` in the home while the block runs."""
    file = connection_file(settings)
    with _private_draft(file, connection.model_dump_json(indent=2) + "\n") as draft:
        draft.replace(file)
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def generated_secret(settings: Settings, name: str) -> str:
    """A secret that is generated on first use. Of two processes that race, both get the winner's."""
    file = settings.home / "secrets" / name
    with _private_draft(file, f"ty{secrets.token_hex(24)}") as draft, suppress(FileExistsError):
        os.link(draft, file)
    keep_secret([secret := file.read_text().strip()])
    return secret


def admin_key(settings: Settings) -> str:
    return settings.admin_key.get_secret_value() if settings.admin_key else generated_secret(settings, "admin_key")


@contextmanager
def _private_draft(file: Path, text: str) -> Iterator[Path]:
    file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor, name = tempfile.mkstemp(dir=file.parent)  # Mode 600 from the start.
    with os.fdopen(descriptor, "w") as stream:
        stream.write(text)
    try:
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)
