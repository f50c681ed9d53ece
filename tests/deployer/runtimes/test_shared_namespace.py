"""Two installations in one namespace leave each other's services alone."""

import asyncio
import json

import pytest

from tests.deployer.runtimes.test_runtimes import cluster, kserve, model  # noqa: F401
from tests.support.cluster import SERVICES
from tiltyard.errors import PermanentError
from tiltyard.states import ModelFacts
from tiltyard_artifacts import open_artifacts
from tiltyard_bus.protocols.service_registry import Service
from tiltyard_deployer.runtimes.kserve.api_client import open_cluster
from tiltyard_deployer.runtimes.kserve.manifests import render_manifest
from tiltyard_deployer.runtimes.kserve.runtime import KServeRuntime


async def test_a_deployer_neither_deletes_nor_adopts_anothers_service(kserve, model):  # noqa: F811
    async def names():
        return [item["metadata"]["name"] for item in (await controller.http.get(SERVICES)).json()["items"]]

    settings, controller = kserve
    controller.stuck_pod_status = lambda name: {"phase": "Pending"}
    facts = ModelFacts(artifact="tiny", architecture="Llama", num_parameters=10**5, size_bytes=10**6, profile="none")
    theirs = Service(submission_id="a_v1", run=1, model=facts, cause="test")
    orphan = theirs.model_copy(update={"role": "profiler"})
    other = settings.model_copy(update={"artifact_url": f"{settings.artifact_url}/staging"})
    config = json.loads((model / "config.json").read_text())
    for service, owner in ((theirs, other), (orphan, settings)):
        (await controller.http.post(SERVICES, json=render_manifest(service, config, owner))).raise_for_status()

    lines = asyncio.Queue()
    async with open_artifacts(settings) as artifacts, open_cluster("tiltyard") as api:
        await artifacts.store("tiny", model)
        runtime = KServeRuntime(settings, artifacts, api)
        await runtime.remove_orphans(list)
        assert await names() == [theirs.engine]
        with pytest.raises(PermanentError, match=f"whose store is {other.artifact_url}. Give this one another"):
            async with runtime.start(theirs, lines.put, lines.put):
                pass
        await runtime.remove(theirs)
        assert await names() == [theirs.engine]
