"""Runs a service as child processes: the predictor, and behind it a completions server where one is used."""

import asyncio
import json
import shutil
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from tiltyard.errors import PermanentError, TransientError
from tiltyard.events import Hardware
from tiltyard_artifacts import Artifacts
from tiltyard_artifacts.staging import remove_folder
from tiltyard_deployer.placement.allocator import Devices, Tell
from tiltyard_deployer.placement.gpu_selection import Place, estimate
from tiltyard_deployer.runtimes.command_lines import predictor_command, server_command
from tiltyard_deployer.runtimes.interface import Running, Say
from tiltyard_hardware.engines import uses_completions_server
from tiltyard_hub import open_classifier
from tiltyard_process.child import Child, start_child, with_lifeline
from tiltyard_protocols.predictor import CANNOT_LOAD, TOKEN_VARIABLE, Readiness
from tiltyard_protocols.service_registry import Service, with_log_lines
from tiltyard_service.http_server import listen, url_of
from tiltyard_settings import Settings
from tiltyard_tasks import until_first_ends

SERVER_KEY_VARIABLES = ("VLLM_API_KEY", "LLAMA_API_KEY")


class ProcessRuntime:
    outlives_deployer = False

    def __init__(self, settings: Settings, artifacts: Artifacts, devices: Devices) -> None:
        self._settings = settings
        self._artifacts = artifacts
        self.devices = devices
        self._with_server = uses_completions_server(settings, bool(devices.gpus))
        # vLLM measures the GPU's free memory as it starts, and a neighbour that is starting too spoils the figure.
        self._starting = asyncio.Lock() if self._with_server else nullcontext()
        self._lines: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=10))

    @asynccontextmanager
    async def start(self, service: Service, say: Say, tell: Tell) -> AsyncIterator[Running]:
        """Yields once the predictor is ready. It is gone when the block ends. A profiler's replica may raise NoRoom."""
        settings, on_gpu = self._settings, bool(self.devices.gpus)
        if service.role == "profiler":
            self.devices.take_beside(service.key, service.twin_key)
        model = await self._artifacts.fetch(service.model.artifact, self._spare_folder(service))
        config = json.loads((model / "config.json").read_bytes())
        async with AsyncExitStack() as stack:
            reward = None
            if repo := service.model.reward_repo:
                reward = await stack.enter_async_context(
                    open_classifier(repo, service.model.reward_commit, settings, say)
                )
            need = estimate(service.model, config, _weight_bytes(reward), settings, on_gpu)
            place = await self.devices.take(service.key, need, tell)
            children: dict[str, Child] = {}

            async def launch(role: str, command: list[str], *sockets: int) -> None:
                options: dict[str, Any] = {"lines": self._lines[service.key], "pass_fds": sockets}
                starting = start_child(command, environment=self._environment(service, place), **options)
                children[role] = await stack.enter_async_context(starting)

            async with self._starting:
                server = None
                if self._with_server:
                    server, command = self._server(service, model, config, place)
                    await launch("completions server", with_lifeline(command))
                with listen(settings.predictor_host, 0) as listener:  # Once we close ours, it dies with the child.
                    address, socket = url_of(listener), listener.fileno()
                    await launch("predictor", predictor_command(model, reward, socket, server, settings), socket)
                await say(f"Started the predictor of {service.name}.")
                ready = await self._ready(service, address, children)
            await say(f"It runs on {ready.engine}")
            device = ("cuda" if on_gpu else "cpu") if server else ready.device
            yield Running(address, device, partial(_first_ending, children))

    def hardware(self, service: Service) -> Hardware:
        """The serving replica's, for a profiler that has no place of its own."""
        placed = service.key in self.devices.places
        return self.devices.hardware(service.key if placed else service.twin_key)

    def last_lines(self, key: str) -> list[str]:
        return list(self._lines.get(key, ()))

    async def clear(self, service: Service) -> None:
        self._lines.pop(service.key, None)
        await self.devices.give_back(service.key)
        await remove_folder(self._spare_folder(service))

    async def remove_orphans(self, wanted: Callable[[], Collection[str]]) -> None:
        """Its children die with a deployer, so only downloads can be left."""
        for folder in list((self._settings.home / "serving").glob("*")):
            if folder.name not in wanted():
                await remove_folder(folder)

    def _spare_folder(self, service: Service) -> Path:
        return self._settings.home / "serving" / service.key

    def _environment(self, service: Service, place: Place) -> dict[str, str]:
        environment = dict.fromkeys((TOKEN_VARIABLE, *SERVER_KEY_VARIABLES), service.token) | {
            "VLLM_NO_USAGE_STATS": "1"
        }
        if gpus := self.devices.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[device].uuid for device in place.devices)
        return environment

    def _server(self, service: Service, model: Path, config: dict[str, Any], place: Place) -> tuple[str, list[str]]:
        """Its base URL and its command."""
        with listen("127.0.0.1", 0) as probe:
            url, port = f"{url_of(probe)}/v1", probe.getsockname()[1]
        command = server_command(model, config, service.name, port, place, self.devices.gpus, self._settings)
        if not shutil.which(command[0]):
            raise PermanentError(
                f"The program {command[0]} is not installed. Install it, correct TILTYARD_SERVER_COMMAND, "
                "or set TILTYARD_ENGINE to torch."
            )
        return url, command

    async def _ready(self, service: Service, address: str, children: dict[str, Child]) -> Readiness:
        """The request waits in the socket's queue until the model is loaded."""
        limit, predictor, answers = self._settings.startup_timeout, children["predictor"], []

        async def ask() -> None:
            async with httpx.AsyncClient(timeout=None, trust_env=False) as http:
                try:
                    response = await http.get(f"{address}/readyz", headers={"Authorization": f"Bearer {service.token}"})
                    answers.append(Readiness.model_validate_json(response.content))
                except httpx.TransportError:
                    await predictor.wait()

        try:
            async with asyncio.timeout(limit):
                await until_first_ends(ask(), _first_ending(children))
        except TimeoutError:
            reason = (
                f"The predictor was not ready after {limit:g} s. A large model needs more: TILTYARD_STARTUP_TIMEOUT."
            )
            raise PermanentError(with_log_lines(reason, list(predictor.lines))) from None
        if answers:
            return answers[0]
        if predictor.status == CANNOT_LOAD:
            raise PermanentError(predictor.lines[-1])
        raise TransientError(f"{await _first_ending(children)} before it was ready")


async def _first_ending(children: dict[str, Child]) -> str:
    await until_first_ends(*(child.wait() for child in children.values()))
    role, child = next((role, child) for role, child in children.items() if child.status is not None)
    return f"The {role} {await child.wait()}"


def _weight_bytes(folder: Path | None) -> int:
    files = folder.iterdir() if folder else ()
    return sum(path.stat().st_size for path in files if path.suffix in (".safetensors", ".bin"))
