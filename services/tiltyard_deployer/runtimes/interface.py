"""What the deployer needs of whatever runs its services."""

import json
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from tiltyard.events import Hardware, ModelFacts
from tiltyard_artifacts import Artifacts
from tiltyard_deployer.placement.allocator import DeviceAllocator, WaitCallback
from tiltyard_protocols.service_registry import Service

LogCallback = Callable[[str], Awaitable[None]]
"""Adds a line to the submission's log."""


@dataclass(frozen=True)
class RunningService:
    address: str
    device: str
    wait: Callable[[], Awaitable[str]]
    """Waits until the service has died or hangs, and says how."""


class Runtime(Protocol):
    allocator: DeviceAllocator
    outlives_deployer: bool
    """Whether services go on serving while no deployer runs."""

    def start(
        self, service: Service, log: LogCallback, on_wait: WaitCallback
    ) -> AbstractAsyncContextManager[RunningService]:
        """Starts a service, and yields once its predictor is ready. A profiler's replica may raise NoCapacity."""

    def hardware(self, service: Service) -> Hardware: ...

    def last_log_lines(self, key: str) -> list[str]: ...

    async def remove(self, service: Service) -> None:
        """Removes all that is left of a service, and releases its placement."""

    async def remove_orphans(self, active_keys: Callable[[], Collection[str]]) -> None:
        """Removes what an earlier deployer left for services whose keys are not active."""


async def read_model_config(artifacts: Artifacts, model: ModelFacts) -> dict[str, Any] | None:
    """Reads a model's `config.json` without fetching its weights. Returns None if the artifact is gone."""
    content = await artifacts.backend.get_bytes(f"{model.artifact}/config.json")
    return json.loads(content) if content else None
