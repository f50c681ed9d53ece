"""Runs a service as a child process."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tiltyard.errors import PermanentError, TransientError
from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.staging import remove_folder
from tiltyard_bus.registry import Service, quoting_log
from tiltyard_hub import open_classifier
from tiltyard_process.child import Child, python_module, start_child
from tiltyard_service.predicting import CANNOT_LOAD, TOKEN_VARIABLE
from tiltyard_service.serving import listen, url_of
from tiltyard_settings import Settings


@dataclass(frozen=True)
class Running:
    address: str
    device: str
    wait: Callable[[], Awaitable[str]]


def render(model: Path, reward: Path | None, device: str, socket: int) -> list[str]:
    """The service's command."""
    options = {"model": model, "reward": reward, "device": device, "socket": socket}
    return python_module("tiltyard_predictor", *(f"--{name}={value}" for name, value in options.items() if value))


class ProcessRuntime:
    def __init__(self, settings: Settings, artifacts: Artifacts) -> None:
        self._settings = settings
        self._artifacts = artifacts
        self._lines: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=10))

    @asynccontextmanager
    async def start(self, service: Service, say: Callable[[str], Awaitable[None]]) -> AsyncIterator[Running]:
        """Yields once the predictor is ready. It is gone when the block ends."""
        model = await self._artifacts.fetch(service.model.artifact, self._spare_folder(service))
        async with AsyncExitStack() as stack:
            reward = None
            if repo := service.model.reward_repo:
                reward = await stack.enter_async_context(
                    open_classifier(repo, service.model.reward_commit, self._settings, say)
                )
            with listen(self._settings.predictor_host, 0) as listener:  # Once we close ours, it dies with the child.
                address = url_of(listener)
                starting = start_child(
                    render(model, reward, self._settings.device, listener.fileno()),
                    environment={TOKEN_VARIABLE: service.token},
                    pass_fds=[listener.fileno()],
                    lines=self._lines[service.key],
                )
                child = await stack.enter_async_context(starting)
            await say(f"Started the predictor of {service.name}.")
            yield Running(address, await self._ready(service, address, child), child.wait)

    def last_lines(self, key: str) -> list[str]:
        return list(self._lines.get(key, ()))

    async def clear(self, service: Service) -> None:
        self._lines.pop(service.key, None)
        await remove_folder(self._spare_folder(service))

    def _spare_folder(self, service: Service) -> Path:
        return self._settings.home / "serving" / service.key

    async def _ready(self, service: Service, address: str, child: Child) -> str:
        """The request waits in the socket's queue until the model is loaded. Returns the device."""
        limit = self._settings.startup_timeout
        try:
            async with asyncio.timeout(limit), httpx.AsyncClient(timeout=None, trust_env=False) as http:
                try:
                    response = await http.get(f"{address}/readyz", headers={"Authorization": f"Bearer {service.token}"})
                    return str(response.json()["device"])
                except httpx.TransportError:
                    ending = await child.wait()
        except TimeoutError:
            reason = (
                f"The predictor was not ready after {limit:g} s. A large model needs more: TILTYARD_STARTUP_TIMEOUT."
            )
            raise PermanentError(quoting_log(reason, list(child.lines))) from None
        if child.status == CANNOT_LOAD:
            raise PermanentError(child.lines[-1])
        raise TransientError(f"The predictor {ending} before it was ready")
