"""The Kubernetes API. This is the only module that knows lightkube."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import httpx2
import lightkube
from lightkube.generic_resource import create_namespaced_resource
from lightkube.resources.core_v1 import Pod

from tiltyard.errors import PermanentError, TiltyardError, TransientError
from tiltyard_deployer.runtimes.kserve.diagnosis import KubeObject
from tiltyard_process.failures import one_line

LOG_LINES = 1000
InferenceService: Any = create_namespaced_resource(
    "serving.kserve.io", "v1beta1", "InferenceService", "inferenceservices"
)


class _NotFound(PermanentError):
    pass


@contextmanager
def _kubernetes_errors() -> Iterator[None]:
    """Translates the client's errors into permanent and transient ones."""
    try:
        yield
    except (httpx2.HTTPError, OSError) as error:
        status = getattr(error, "status", None)
        response = getattr(error, "response", None)
        code = getattr(status, "code", None) or getattr(response, "status_code", None)
        message = getattr(status, "message", None) or one_line(error)
        if code == 404:
            raise _NotFound(f"Kubernetes has no such thing ({message}). Is KServe installed?") from error
        # A field that the schema lacks is answered with 500.
        if code in (400, 422) or "not declared in schema" in message:
            raise PermanentError(f"Kubernetes refuses the service: {message}") from error
        # 403 too, which is what an API server says until it has read its roles.
        raise TransientError(f"The Kubernetes API is not answering as it should ({message})") from error


class Cluster:
    """A client for the `InferenceService`s and the pods of one namespace."""

    def __init__(self, client: Any) -> None:
        self._client = client

    async def apply(self, manifest: KubeObject) -> None:
        with _kubernetes_errors():
            await self._client.apply(InferenceService.from_dict(manifest), force=True)

    async def get(self, name: str) -> KubeObject | None:
        with suppress(_NotFound), _kubernetes_errors():
            resource = await self._client.get(InferenceService, name)
            return dict(resource.to_dict())
        return None

    async def delete(self, name: str) -> None:
        with suppress(_NotFound), _kubernetes_errors():
            await self._client.delete(InferenceService, name)

    async def services(self, labels: dict[str, str]) -> list[KubeObject]:
        with _kubernetes_errors():
            return [resource.to_dict() async for resource in self._client.list(InferenceService, labels=labels)]

    async def pods(self, labels: dict[str, str]) -> list[KubeObject]:
        with _kubernetes_errors():
            return [resource.to_dict() async for resource in self._client.list(Pod, labels=labels)]

    async def log_lines(self, pod: str, container: str) -> list[str]:
        """The end of a container's latest output, or nothing if the role or the node does not give it."""
        with suppress(TiltyardError), _kubernetes_errors():
            return [line async for line in self._client.log(pod, container=container, tail_lines=LOG_LINES)]
        return []


@asynccontextmanager
async def open_cluster(namespace: str) -> AsyncIterator[Cluster]:
    try:
        client = lightkube.AsyncClient(namespace=namespace, field_manager="tiltyard")
    except lightkube.ConfigError as error:
        raise PermanentError(
            f"Cannot find a cluster ({error}). Run the deployer in a pod, or set KUBECONFIG."
        ) from error
    try:
        yield Cluster(client)
    finally:
        await client.close()
