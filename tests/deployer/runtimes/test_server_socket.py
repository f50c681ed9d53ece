"""vLLM leaves routes such as /invocations open, so no other user of the machine may reach it at all."""

import asyncio
import shlex
import stat
import sys
from pathlib import Path

import psutil

from tiltyard.states import ModelFacts
from tiltyard_artifacts import open_artifacts
from tiltyard_bus.protocols.service_registry import Service
from tiltyard_deployer.placement.allocator import DeviceAllocator
from tiltyard_deployer.runtimes.kserve.manifests import render_manifest
from tiltyard_deployer.runtimes.process import ProcessRuntime
from tiltyard_process.settings import Settings

STAND_IN = """
import sys
from aiohttp import web

async def models(_):
    return web.json_response({"data": [{"id": "tiny"}]})

app = web.Application()
app.router.add_get("/v1/models", models)
web.run_app(app, path=sys.argv[1].removeprefix("--uds="))
"""
FACTS = ModelFacts(artifact="tiny", architecture="Llama", num_parameters=10**5, size_bytes=10**6, profile="none")
SERVICE = Service(submission_id="a_v1", run=1, model=FACTS, cause="test")


async def test_a_server_is_reached_and_probed_through_a_socket_in_a_private_folder(settings, tiny_model, tmp_path):
    script = tmp_path / "server.py"
    script.write_text(STAND_IN)
    command = f"{shlex.join([sys.executable, str(script)])} {{listen}}"
    settings = settings.model_copy(update={"engine": "server", "server_command": command, "liveness_timeout": 2})
    lines = asyncio.Queue()
    async with open_artifacts(settings) as artifacts:
        await artifacts.store("tiny", tiny_model)
        runtime = ProcessRuntime(settings, artifacts, DeviceAllocator(settings, []))
        async with runtime.start(SERVICE, lines.put, lines.put) as started:
            children = psutil.Process().children(recursive=True)
            [server] = [child for child in children if child.cmdline()[1:2] == [str(script)]]
            socket = Path(server.cmdline()[-1].removeprefix("--uds="))
            assert socket.is_socket() and stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
            server.suspend()
            assert (await started.wait()).startswith("The completions server hung")
    assert not socket.parent.exists()


def test_in_a_pod_it_listens_on_the_pods_own_loopback():
    settings = Settings().model_copy(update={"server_command": "vllm serve {model} --host 127.0.0.1 {listen}"})
    server, predictor = render_manifest(SERVICE, {}, settings)["spec"]["predictor"]["containers"]
    assert server["command"][-1] == "--port=8000"
    assert "--server=http://127.0.0.1:8000/v1" in predictor["command"]
