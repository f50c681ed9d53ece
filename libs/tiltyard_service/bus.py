"""Connects to the bus as the settings say."""

from contextlib import AbstractAsyncContextManager

from tiltyard_bus import Bus
from tiltyard_bus.security import SecurityFiles
from tiltyard_process.settings import Settings

SERVICE_PATIENCE = 30.0
"""Longer than a cluster takes to elect its leaders."""


def open_bus(url: str, service: str, settings: Settings) -> AbstractAsyncContextManager[Bus]:
    """For a service, which brings the streams up to the replicas that are set."""
    return Bus.connect(url, service, patience=SERVICE_PATIENCE, replicas=settings.nats_replicas, files=_files(settings))


def open_bus_briefly(url: str, command: str, settings: Settings, patience: float) -> AbstractAsyncContextManager[Bus]:
    """For a command, which changes no stream's replicas. What it creates has those that are set."""
    replicas = settings.nats_replicas
    return Bus.connect(url, command, patience=patience, replicas=replicas, raising=False, files=_files(settings))


def _files(settings: Settings) -> SecurityFiles:
    return SecurityFiles(settings.nats_credentials, settings.nats_ca, settings.nats_cert, settings.nats_key)
