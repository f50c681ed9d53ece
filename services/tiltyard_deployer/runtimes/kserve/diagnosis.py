"""Reads from an `InferenceService` and its pods whether it is ready, and why not."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tiltyard_bus.protocols.attachments import CORRUPT_MODEL
from tiltyard_clients.predictor import CANNOT_LOAD

KubeObject = dict[str, Any]
"""A Kubernetes object, or a part of one, as JSON."""

SERVER_CONTAINER = "kserve-container"
PREDICTOR_CONTAINER = "transformer-container"
MAX_LOG_LINES = 10
_IMAGE_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName")
_CONTAINER_TITLES = {
    SERVER_CONTAINER: "vLLM",
    PREDICTOR_CONTAINER: "The predictor",
    "storage-initializer": "The download",
}


@dataclass(frozen=True)
class Problem:
    """A reason why a service is not ready."""

    message: str
    fatal: bool = False
    """Whether it is no use to wait any longer."""
    unschedulable: bool = False
    corrupt: bool = False
    """Whether the model's files, as the pod has them, lack their checksums."""
    log_lines: tuple[str, ...] = ()
    crashed_pod: str | None = None
    """Where vLLM has exited. The pod's status quotes only the end of its log, which lacks the cause."""


def ready_address(resource: KubeObject) -> str | None:
    """Reads an `InferenceService`'s address. There is none unless it is ready.

    Its `observedGeneration` says nothing of the resource: KServe copies it from the Deployment.
    """
    status = resource.get("status") or {}
    metadata = resource["metadata"]
    conditions = status.get("conditions") or ()
    is_ready = any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
    if not is_ready or "deletionTimestamp" in metadata:
        return None
    return (status.get("address") or {}).get("url")


def diagnose(resource: KubeObject, pods: list[KubeObject], crash_limit: int) -> Problem | None:
    """Finds the problem to report: corrupt files, the first fatal one, or else the first. Pods go before KServe."""
    staying = [pod for pod in pods if "deletionTimestamp" not in (pod.get("metadata") or {})]
    problems = [problem for pod in staying for problem in _pod_problems(pod, crash_limit)]
    problems += _kserve_problems(resource.get("status") or {})
    return max(problems, key=lambda problem: (problem.corrupt, problem.fatal), default=None)


def _kserve_problems(status: KubeObject) -> Iterator[Problem]:
    model_status = status.get("modelStatus") or {}
    if model_status.get("transitionStatus") == "InvalidSpec":
        failure = model_status.get("lastFailureInfo") or {}
        yield Problem(f"KServe refuses it: {failure.get('message')}", fatal=True)
    for condition in status.get("conditions") or ():
        if condition["status"] == "False" and condition.get("message"):
            yield Problem(f"KServe says: {condition['message']}")


def _pod_problems(pod: KubeObject, crash_limit: int) -> Iterator[Problem]:
    status = pod.get("status") or {}
    for condition in status.get("conditions") or ():
        if condition.get("reason") == "Unschedulable":
            advice = "Free or add a GPU node, or check TILTYARD_GPU_TABLE"
            yield Problem(f"Its pod is unschedulable ({condition.get('message')}). {advice}", unschedulable=True)
    for field in ("initContainerStatuses", "containerStatuses"):
        for container in status.get(field) or ():
            if container.get("ready"):
                continue
            if problem := _container_problem((pod.get("metadata") or {}).get("name", ""), container, crash_limit):
                yield problem


def _container_problem(pod: str, container: KubeObject, crash_limit: int) -> Problem | None:
    title = _CONTAINER_TITLES.get(container["name"], container["name"])
    state = container.get("state") or {}
    waiting = state.get("waiting") or {}
    reason = waiting.get("reason")
    if reason in _IMAGE_PULL_ERRORS:
        advice = "Check TILTYARD_VLLM_IMAGE, TILTYARD_PREDICTOR_IMAGE and the pull secret"
        message = f"The image {container.get('image')} cannot be pulled. {advice}"
        return Problem(message, fatal=reason == "InvalidImageName")
    if reason == "CreateContainerConfigError":
        return Problem(f"{title} cannot start: {waiting.get('message')}")

    terminated = state.get("terminated") or (container.get("lastState") or {}).get("terminated")
    if not terminated or not terminated.get("exitCode"):
        return None
    log_lines = tuple((terminated.get("message") or "").splitlines()[-MAX_LOG_LINES:])
    status = terminated["exitCode"]
    if container["name"] == PREDICTOR_CONTAINER and status in (CANNOT_LOAD, CORRUPT_MODEL) and log_lines:
        return Problem(log_lines[-1], fatal=True, corrupt=status == CORRUPT_MODEL)
    fatal = reason == "CrashLoopBackOff" and container.get("restartCount", 0) + 1 >= crash_limit
    crashed = pod if container["name"] == SERVER_CONTAINER and "running" not in state else None
    return Problem(f"{title} {_describe_exit(terminated, log_lines)}", fatal, log_lines=log_lines, crashed_pod=crashed)


def _describe_exit(terminated: KubeObject, log_lines: tuple[str, ...]) -> str:
    if terminated.get("reason") == "OOMKilled":
        return "was killed for lack of memory. Submit a smaller model or reward model"
    if any("out of memory" in line.lower() or "KV cache" in line for line in log_lines):
        return "ran out of GPU memory. Give it more in TILTYARD_GPU_TABLE"
    return f"exited with status {terminated['exitCode']}"
