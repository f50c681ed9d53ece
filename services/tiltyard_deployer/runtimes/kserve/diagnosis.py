"""Reads from an `InferenceService` and its pods whether it is ready, and why not."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tiltyard_protocols.predictor import CANNOT_LOAD

Object = dict[str, Any]

_IMAGE_TROUBLE = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName")
_ROLES = {"kserve-container": "vLLM", "transformer-container": "The predictor", "storage-initializer": "The download"}


@dataclass(frozen=True)
class Trouble:
    text: str
    final: bool = False
    unschedulable: bool = False
    lines: tuple[str, ...] = ()


def address_of(service: Object) -> str | None:
    """None unless it is ready, as it was last applied."""
    status, metadata = service.get("status") or {}, service["metadata"]
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions") or ())
    current = status.get("observedGeneration") in (None, 0, metadata["generation"])
    return (
        (status.get("address") or {}).get("url") if ready and current and "deletionTimestamp" not in metadata else None
    )


def diagnose(service: Object, pods: list[Object], crash_limit: int) -> Trouble | None:
    troubles = [trouble for pod in pods for trouble in _of_pod(pod.get("status") or {}, crash_limit)]
    status = service.get("status") or {}
    if (model := status.get("modelStatus") or {}).get("transitionStatus") == "InvalidSpec":
        troubles.append(
            Trouble(f"KServe refuses it: {(model.get('lastFailureInfo') or {}).get('message')}", final=True)
        )
    said = (c["message"] for c in status.get("conditions") or () if c["status"] == "False" and c.get("message"))
    troubles += [Trouble(f"KServe says: {message}") for message in said]
    return max(troubles, key=lambda trouble: trouble.final, default=None)


def _of_pod(status: Object, crash_limit: int) -> Iterator[Trouble]:
    for condition in status.get("conditions") or ():
        if condition.get("reason") == "Unschedulable":
            advice = "Free or add a GPU node, or check TILTYARD_GPU_TABLE"
            yield Trouble(f"Its pod is unschedulable ({condition.get('message')}). {advice}", unschedulable=True)
    for container in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        if not container.get("ready") and (trouble := _of_container(container, crash_limit)):
            yield trouble


def _of_container(container: Object, crash_limit: int) -> Trouble | None:
    who, state = _ROLES.get(container["name"], container["name"]), container.get("state") or {}
    waiting, ended = (
        state.get("waiting") or {},
        state.get("terminated") or (container.get("lastState") or {}).get("terminated"),
    )
    if (reason := waiting.get("reason")) in _IMAGE_TROUBLE:
        advice = "Check TILTYARD_VLLM_IMAGE, TILTYARD_PREDICTOR_IMAGE and the pull secret"
        return Trouble(f"The image {container.get('image')} cannot be pulled. {advice}", reason == "InvalidImageName")
    if reason == "CreateContainerConfigError":
        return Trouble(f"{who} cannot start: {waiting.get('message')}")
    if not ended or not ended.get("exitCode"):
        return None
    lines = tuple((ended.get("message") or "").splitlines()[-10:])
    final = reason == "CrashLoopBackOff" and container.get("restartCount", 0) + 1 >= crash_limit
    if container["name"] == "transformer-container" and ended["exitCode"] == CANNOT_LOAD and lines:
        return Trouble(lines[-1], final=True)
    if ended.get("reason") == "OOMKilled":
        return Trouble(
            f"{who} was killed for lack of memory. Submit a smaller model or reward model", final, lines=lines
        )
    if any("out of memory" in line.lower() or "KV cache" in line for line in lines):
        return Trouble(f"{who} ran out of GPU memory. Give it more in TILTYARD_GPU_TABLE", final, lines=lines)
    return Trouble(f"{who} exited with status {ended['exitCode']}", final, lines=lines)
