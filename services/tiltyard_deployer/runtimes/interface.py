"""What the deployer needs of whatever runs its services."""

import json
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from tiltyard.events import Hardware, ModelFacts
from tiltyard_artifacts import Artifacts
from tiltyard_deployer.placement.allocator import Devices, Tell
from tiltyard_protocols.service_registry import Service

Say = Callable[[str], Awaitable[None]]


@dataclass(frozen=True)
class Running:
    address: str
    device: str
    wait: Callable[[], Awaitable[str]]
    """Waits until the service has died, and says how."""


class Runtime(Protocol):
    devices: Devices
    outlives_deployer: bool
    """Whether services go on serving while no deployer runs."""

    def start(self, service: Service, say: Say, tell: Tell) -> AbstractAsyncContextManager[Running]:
        """Yields once the predictor is ready. A profiler's replica may raise NoRoom."""

    def hardware(self, service: Service) -> Hardware: ...

    def last_lines(self, key: str) -> list[str]: ...

    async def clear(self, service: Service) -> None:
        """Leaves nothing of it, and gives its place back."""

    async def remove_orphans(self, wanted: Callable[[], Collection[str]]) -> None:
        """Removes what an earlier deployer left for services whose keys are not wanted."""


async def config_of(artifacts: Artifacts, model: ModelFacts) -> dict[str, Any] | None:
    content = await artifacts.backend.get_bytes(f"{model.artifact}/config.json")
    return json.loads(content) if content else None
