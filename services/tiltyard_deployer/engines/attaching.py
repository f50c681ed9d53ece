"""Has a running predictor load a service's adapter and reward model, or forget them."""

from contextlib import suppress

import httpx

from tiltyard.errors import PermanentError, TransientError
from tiltyard_artifacts import Artifacts
from tiltyard_deployer.runtimes.interface import RunningService
from tiltyard_protocols.attachments import CORRUPT, AdapterSource, Attachments
from tiltyard_protocols.service_registry import Service

DETACH_SECONDS = 2


async def adapter_source(service: Service, artifacts: Artifacts) -> AdapterSource | None:
    if service.model.adapter is None:
        return None
    known = service.attachments.adapter
    if known and not known.folder:  # Pods go on serving it while S3 is down, so a restart of ours must not need S3.
        return known
    key = service.model.adapter.artifact
    manifest = await artifacts.manifest(key)
    if manifest is None:
        raise PermanentError(f"The adapter {key} is not in {artifacts.backend.location}. Redeploy to store it again.")
    root = artifacts.backend.local_root
    checksums = {name: file.sha256 for name, file in manifest.files.items()}
    size = sum(file.size for file in manifest.files.values())
    return AdapterSource(artifact=key, checksums=checksums, size_bytes=size, folder=str(root / key) if root else None)


async def attach(engine: RunningService, attachments: Attachments, artifacts: Artifacts, timeout: float) -> None:
    """Raises httpx's errors if the predictor breaks off."""
    adapter = attachments.adapter
    if adapter:
        attachments = attachments.with_urls(await artifacts.download_urls(adapter.artifact, adapter.checksums))
    response = await _post(engine, "attach", attachments, timeout)
    # A pod of version 0.1.0 lacks the route, and loaded its reward model as it started.
    if response.is_success or (response.status_code == 404 and not adapter):
        return
    if adapter and response.status_code == CORRUPT:
        await artifacts.mark_corrupt(adapter.artifact)
    if response.status_code in (CORRUPT, 422):
        raise PermanentError(response.json()["detail"])
    raise TransientError(f"Its engine cannot load its adapter or reward model ({response.text[:300]})")


async def detach(engine: RunningService, attachments: Attachments) -> None:
    """It only frees memory early. A replica that it misses unloads them when it needs the room."""
    with suppress(httpx.HTTPError):
        await _post(engine, "detach", attachments, DETACH_SECONDS)


async def _post(engine: RunningService, route: str, attachments: Attachments, timeout: float) -> httpx.Response:
    headers = {"Authorization": f"Bearer {engine.token}"}
    async with httpx.AsyncClient(headers=headers, timeout=timeout, trust_env=False) as http:
        return await http.post(f"{engine.address}/{route}", json=attachments.model_dump())
