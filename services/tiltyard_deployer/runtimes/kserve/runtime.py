"""Keeps an `InferenceService` for each service. They outlive the deployer, and the next one adopts them."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NoReturn, TypeVar

import httpx

from tiltyard.errors import PermanentError, TransientError
from tiltyard.events import Hardware
from tiltyard_artifacts import Artifacts
from tiltyard_deployer.placement.allocator import Devices, NoRoom, Tell
from tiltyard_deployer.placement.gpu_selection import Need
from tiltyard_deployer.runtimes.interface import Running, Say, config_of
from tiltyard_deployer.runtimes.kserve.api_client import Cluster
from tiltyard_deployer.runtimes.kserve.diagnosis import Object, Trouble, address_of, diagnose
from tiltyard_deployer.runtimes.kserve.manifests import KEY_LABEL, MANAGED, choose_gpus, name_of, render
from tiltyard_protocols.predictor import Readiness
from tiltyard_protocols.service_registry import Service, with_log_lines
from tiltyard_settings import Settings
from tiltyard_tasks import Wakeup, keep_doing

Result = TypeVar("Result")

LOOK_WHILE_STARTING, LOOK_WHILE_SERVING = 2, 60
"""Seconds between looks, beside those that the watch causes. Pods are not watched."""


class KServeRuntime:
    outlives_deployer = True

    def __init__(self, settings: Settings, artifacts: Artifacts, cluster: Cluster) -> None:
        if not (settings.artifact_url or "").startswith("s3://") or settings.predictor_token is None:
            raise PermanentError("KServe needs TILTYARD_ARTIFACT_URL as s3://bucket, and TILTYARD_PREDICTOR_TOKEN.")
        # The scheduler looks after memory. Only the number of services is counted here.
        self.devices = Devices(settings.model_copy(update={"serving_memory_gb": None}), [], math.inf)
        self._settings = settings
        self._artifacts = artifacts
        self._cluster = cluster
        self._wakeups: dict[str, Wakeup] = {}
        self._hardware: dict[str, Hardware] = {}
        self._lines: dict[str, list[str]] = {}

    async def watch(self) -> NoReturn:
        async def ring() -> None:
            # A new watch does not tell what was deleted before it began.
            stragglers = asyncio.get_running_loop().call_later(LOOK_WHILE_STARTING, self._ring_all)
            try:
                async for name in self._cluster.changes(MANAGED):
                    if wakeup := self._wakeups.get(name):
                        wakeup.ring()
            finally:
                stragglers.cancel()

        await keep_doing("watch the InferenceServices", ring, pause=1)

    @asynccontextmanager
    async def start(self, service: Service, say: Say, tell: Tell) -> AsyncIterator[Running]:
        config = await _patiently(partial(config_of, self._artifacts, service.model), say)
        if config is None:
            raise PermanentError(f"The artifact {service.model.artifact} is gone. Redeploy to build it again.")
        gpus = choose_gpus(service.model, config, self._settings)
        self._hardware[service.key] = Hardware(gpu_counts={gpus.gpu or "GPU": gpus.count})
        if service.role == "profiler":
            self.devices.take_beside(service.key, service.twin_key)
        await self.devices.take(service.key, Need(0), tell)
        wakeup = self._wakeups[self._name(service)] = Wakeup()
        address = await self._until_ready(service, render(service, config, self._settings), wakeup, say)
        yield Running(address, "cuda", partial(self._until_down, service, wakeup))

    def hardware(self, service: Service) -> Hardware:
        return self._hardware.get(service.key, Hardware())

    def last_lines(self, key: str) -> list[str]:
        return self._lines.get(key, [])

    async def clear(self, service: Service) -> None:
        """The next run has the same name, so the label says whose the object is."""
        if (found := await self._cluster.get(name := self._name(service))) and _key_of(found) == service.key:
            await self._cluster.delete(name)
            self._wakeups.pop(name, None)
        self._hardware.pop(service.key, None)
        self._lines.pop(service.key, None)
        await self.devices.give_back(service.key)

    async def remove_orphans(self, wanted: Callable[[], Collection[str]]) -> None:
        for found in await self._cluster.services(MANAGED):
            if _key_of(found) not in wanted():
                await self._cluster.delete(found["metadata"]["name"])

    def _ring_all(self) -> None:
        for wakeup in self._wakeups.values():
            wakeup.ring()

    def _name(self, service: Service) -> str:
        return name_of(service, self._settings.kube_namespace)

    async def _until_ready(self, service: Service, manifest: Object, wakeup: Wakeup, say: Say) -> str:
        name, limit, told = self._name(service), self._settings.startup_timeout, set[str]()
        deadline, applied = time.monotonic() + limit, False
        while True:
            found, trouble = await _patiently(partial(self._look, service), say)
            if found and not (owner := _key_of(found)).startswith(f"{service.submission_id}."):
                raise PermanentError(f"The InferenceService {name} belongs to {owner or 'someone else'}. Submit again.")
            if not (found and (applied or _key_of(found) == service.key)):  # One that is there is adopted as it is.
                await _patiently(partial(self._cluster.apply, manifest), say)
                await say(f"Applied the InferenceService {name}.")
                applied = True
                continue
            if (address := address_of(found)) and await _answers(address, service.token, say):
                return address
            if trouble and trouble.unschedulable and service.role == "profiler":
                await _patiently(partial(self.clear, service), say)
                self._hardware[service.key] = self._hardware.get(service.twin_key, Hardware())
                raise NoRoom
            if (trouble and trouble.final) or time.monotonic() > deadline:
                late = f"It was not ready after {limit:g} s (TILTYARD_STARTUP_TIMEOUT). " * (
                    not (trouble and trouble.final)
                )
                cause = trouble.text.rstrip(".") if trouble else "Kubernetes gives no reason: check KServe's controller"
                raise PermanentError(with_log_lines(f"{late}{cause}.", self.last_lines(service.key)))
            if trouble and trouble.text not in told:
                told.add(trouble.text)
                await say(f"Not ready yet. {trouble.text.rstrip('.')}.")
            await wakeup.wait(at_most=LOOK_WHILE_STARTING)

    async def _until_down(self, service: Service, wakeup: Wakeup) -> str:
        """An API that does not answer says nothing about the model."""
        while True:
            await wakeup.wait(at_most=LOOK_WHILE_SERVING)
            found, trouble = await _patiently(partial(self._look, service), None)
            if found is None:
                return "The InferenceService was deleted"
            if not address_of(found):
                return trouble.text.rstrip(".") if trouble else "The InferenceService is not ready"

    async def _look(self, service: Service) -> tuple[Object | None, Trouble | None]:
        if not (found := await self._cluster.get(self._name(service))) or address_of(found):
            return found, None
        trouble = diagnose(found, await self._cluster.pods({KEY_LABEL: service.key}), self._settings.crash_limit)
        if trouble and trouble.lines:
            self._lines[service.key] = list(trouble.lines)
        return found, trouble


def _key_of(found: Object) -> str:
    return str((found["metadata"].get("labels") or {}).get(KEY_LABEL, ""))


async def _answers(address: str, token: str, say: Say) -> bool:
    with suppress(httpx.HTTPError, ValueError):
        async with httpx.AsyncClient(trust_env=False) as http:
            response = await http.get(f"{address}/readyz", headers={"Authorization": f"Bearer {token}"})
        if response.status_code == 401:
            raise PermanentError("The predictor refuses TILTYARD_PREDICTOR_TOKEN. Give the deployer the Secret's own.")
        await say(f"It runs on {Readiness.model_validate_json(response.content).engine}")
        return True
    return False


async def _patiently(call: Callable[[], Awaitable[Result]], say: Say | None) -> Result:
    """Waits out an outage of the API or the store, which is no fault of the model's."""
    failures = 0
    while True:
        try:
            return await call()
        except TransientError as error:
            if (failures := failures + 1) == 3 and say:
                await say(f"{error}. Waiting for it.")
        await asyncio.sleep(min(failures, 10))
