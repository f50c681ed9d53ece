"""Renders a service for KServe. Pure functions; the manifest holds no secret."""

import hashlib
from typing import Any

from tiltyard.errors import PermanentError
from tiltyard.events import ModelFacts
from tiltyard.submissions import is_folder
from tiltyard_deployer.placement.gpu_selection import PROCESS_BYTES, estimate
from tiltyard_deployer.runtimes.command_lines import fill_server_command
from tiltyard_protocols.predictor import TOKEN_VARIABLE
from tiltyard_protocols.service_registry import Service
from tiltyard_settings import Settings
from tiltyard_settings.model import GpuRow

Manifest = dict[str, Any]

MANAGED = {"app.kubernetes.io/managed-by": "tiltyard"}
KEY_LABEL = "tiltyard/service"
MODELS, SERVER_PORT, PREDICTOR_PORT = "/mnt/models", 8000, 8080
SECRET, ACCOUNT = "tiltyard", "tiltyard-predictor"
FRACTION = 0.9


def name_of(service: Service, namespace: str) -> str:
    """KServe needs `<name>-predictor-<namespace>` to be one DNS label, which begins with a letter."""
    name, room = service.submission_id.replace("_", "-"), 63 - len(f"-profiler-predictor-{namespace}")
    if len(name) > room or not (name[0].isalpha() and name[-1].isalnum()):
        digest = hashlib.sha256(service.submission_id.encode()).hexdigest()[:8]
        name = f"{('m' * (not name[0].isalpha()) + name)[: room - 9]}-{digest}"
    return name if service.role == "serving" else f"{name}-{service.role}"


def choose_gpus(model: ModelFacts, config: dict[str, Any], settings: Settings) -> GpuRow:
    """The first row of the table that holds it."""
    on_vllm = settings.model_copy(update={"engine": "server"})
    need = estimate(model.model_copy(update={"size_bytes": 0}), config, 0, on_vllm, on_gpu=True)
    for row in settings.gpu_table:
        fits = need.model / row.count + PROCESS_BYTES <= row.memory_gb * 1e9 * FRACTION
        if fits and need.heads % row.count == 0 and (not row.profiles or model.profile in row.profiles):
            return row
    raise PermanentError(
        f"Serving it takes about {need.total / 1e9:.3g} GB, and no row of TILTYARD_GPU_TABLE holds that in the profile "
        f"{model.profile} with {need.heads} attention heads. Submit a smaller model or profile, or add a row."
    )


def render(service: Service, config: dict[str, Any], settings: Settings) -> Manifest:
    name, gpus = name_of(service, settings.kube_namespace), choose_gpus(service.model, config, settings)
    labels = MANAGED | {KEY_LABEL: service.key}
    return {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {
            "name": name,
            "namespace": settings.kube_namespace,
            "labels": labels | {"networking.kserve.io/visibility": "cluster-local"},  # Or it gets an Ingress.
            "annotations": {"serving.kserve.io/deploymentMode": "Standard"},
        },
        "spec": {
            "predictor": {
                "labels": labels,
                "minReplicas": 1,
                "maxReplicas": settings.max_replicas if service.role == "serving" else 1,
                "serviceAccountName": ACCOUNT,
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,  # They would set variables such as TILTYARD_GATEWAY_PORT.
                "nodeSelector": {settings.gpu_label: gpus.gpu} if gpus.gpu else {},
                "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
                # The user that vLLM's image is prepared for.
                "securityContext": {
                    "runAsNonRoot": True,
                    "runAsUser": 2000,
                    "runAsGroup": 0,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}}],
                "containers": [_server(service, name, config, gpus, settings), _predictor(service.model, settings)],
            }
        },
    }


def _container(name: str, image: str, command: list[str], env: list[Manifest], **more: Any) -> Manifest:
    return {
        "name": name,
        "image": image,
        "command": [argument.replace("$", "$$") for argument in command],  # Kubernetes would expand $(NAME).
        "env": env,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **more,
    }


def _from_secret(variable: str, key: str, *, optional: bool = False) -> Manifest:
    return {"name": variable, "valueFrom": {"secretKeyRef": {"name": SECRET, "key": key, "optional": optional}}}


def _server(service: Service, name: str, config: dict[str, Any], gpus: GpuRow, settings: Settings) -> Manifest:
    store = settings.artifact_url if (settings.artifact_url or "").startswith("s3://") else "s3://BUCKET"
    values = {"model": MODELS, "name": name, "port": SERVER_PORT, "gpus": gpus.count, "fraction": FRACTION}
    command = fill_server_command(config, settings, device=",".join(map(str, range(gpus.count))), **values)
    env = [
        {"name": "STORAGE_URI", "value": f"{str(store).rstrip('/')}/{service.model.artifact}"},
        {"name": "VLLM_NO_USAGE_STATS", "value": "1"},
        _from_secret("VLLM_API_KEY", "TILTYARD_PREDICTOR_TOKEN"),
    ]
    memory = {"memory": f"{8 + 8 * gpus.count}Gi", "nvidia.com/gpu": str(gpus.count)}
    # It listens on loopback, where the kubelet's own probes cannot reach it.
    health = f"import urllib.request as u; u.urlopen('http://127.0.0.1:{SERVER_PORT}/health', timeout=4)"
    return _container(
        "kserve-container",
        settings.vllm_image,
        command,
        env,
        resources={"requests": memory | {"cpu": str(2 * gpus.count)}, "limits": memory | {"cpu": str(4 * gpus.count)}},
        readinessProbe={"exec": {"command": ["python3", "-c", health]}, "periodSeconds": 10, "timeoutSeconds": 5},
        volumeMounts=[{"name": "shm", "mountPath": "/dev/shm"}],
    )


def _predictor(model: ModelFacts, settings: Settings) -> Manifest:
    if model.reward_repo and is_folder(model.reward_repo):
        raise PermanentError("A pod cannot read the reward model's folder. Put it on the hub, and submit again.")
    options = {"model": MODELS, "port": PREDICTOR_PORT, "server": f"http://127.0.0.1:{SERVER_PORT}/v1", "device": "cpu"}
    options |= {
        "queue": settings.predictor_queue,
        "reward-repo": model.reward_repo,
        "reward-commit": model.reward_commit,
    }
    command = ["python", "-u", "-m", "tiltyard_predictor", *(f"--{n}={value}" for n, value in options.items() if value)]
    env = [_from_secret(TOKEN_VARIABLE, "TILTYARD_PREDICTOR_TOKEN"), {"name": "HOME", "value": "/tmp"}]
    env += [{"name": "TILTYARD_CACHE_DIR", "value": "/tmp/cache"}]
    env += [_from_secret("HF_TOKEN", "HF_TOKEN", optional=True)] * bool(model.reward_repo)
    memory = {"memory": "8Gi" if model.reward_repo else "2Gi"}
    return _container(
        "transformer-container",
        settings.predictor_image,
        command,
        env,
        ports=[{"containerPort": PREDICTOR_PORT, "protocol": "TCP"}],
        resources={"requests": memory | {"cpu": "1"}, "limits": memory | {"cpu": "4"}},
        readinessProbe={"tcpSocket": {"port": PREDICTOR_PORT}, "periodSeconds": 5},  # It listens once it has loaded.
    )
