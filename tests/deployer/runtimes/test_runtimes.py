"""One suite for both runtimes, and KServe's from event to teardown. The deployer has only its own role's rights."""

import asyncio
import json
import shlex
import sys
from contextlib import AsyncExitStack
from functools import partial

import httpx
import psutil
import pytest
import yaml

from benchmarks.llama_cpp import write_gguf
from tests.support import servers, tiny
from tests.support.cluster import PODS, SERVICES, Controller, api_server, inference_service_crd
from tests.support.commands import TILTYARD, environment, finished, is_alive
from tests.support.installation import HELLO, greedy_reply, predictors, running
from tests.support.waiting import eventually
from tiltyard.errors import PermanentError
from tiltyard.states import ModelFacts
from tiltyard_artifacts import open_artifacts
from tiltyard_bus.protocols.service_registry import Service, open_services
from tiltyard_cli.embedded.host import run_services
from tiltyard_cli.embedded.services import SERVICES as ALL_SERVICES
from tiltyard_deployer.placement.allocator import DeviceAllocator
from tiltyard_deployer.runtimes.kserve.api_client import open_cluster
from tiltyard_deployer.runtimes.kserve.manifests import KEY_LABEL, render_manifest
from tiltyard_deployer.runtimes.kserve.runtime import KServeRuntime
from tiltyard_deployer.runtimes.process import ProcessRuntime
from tiltyard_process.settings import Settings
from tiltyard_process.settings.model import VLLM
from tiltyard_process.tasks import cancel_and_wait

TOKEN = "the-predictors-token"
UNSCHEDULABLE = {
    "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes"}]
}


@pytest.fixture(scope="session")
def cluster(end_to_end, tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as started:
        started.kubectl("apply", "--server-side", "-f", "-", stdin=inference_service_crd())
        started.kubectl("apply", "-f", "k8s/base/namespace.yaml", "-f", "k8s/base/rbac.yaml")
        started.kubectl("wait", "--for=jsonpath={.status.acceptedNames.kind}=InferenceService", "crd", "--all")
        token = started.kubectl("create", "token", "deployer").strip()
        started.deployer_kubeconfig = started.write_kubeconfig("deployer", token)
        yield started


@pytest.fixture
def model(tmp_path):
    return tiny.save(tmp_path / "model", tiny.in_ascii(tiny.model()))


@pytest.fixture
async def kserve(cluster, settings, s3_url, model, tmp_path, monkeypatch):
    """Yields the settings and the controller. llama.cpp stands in for vLLM."""
    monkeypatch.setenv("KUBECONFIG", str(cluster.deployer_kubeconfig))
    server = shlex.join(servers.llama_server(write_gguf(model, tmp_path / "m.gguf", q8_0=False))) + " --port {port}"
    changes = {"runtime": "kserve", "artifact_url": s3_url, "predictor_token": TOKEN, "server_command": server}
    settings = Settings.model_validate(dict(settings) | changes | {"stress_p70_limit": 60})
    async with cluster.client() as http, open_artifacts(settings) as artifacts:
        controller = Controller(http, artifacts, tmp_path / "pods", {"TILTYARD_PREDICTOR_TOKEN": TOKEN})
        task = asyncio.create_task(controller.run())
        yield settings, controller
        assert not task.done(), task.result()
        await cancel_and_wait(task)
        await http.delete(SERVICES)


async def check_contract(runtime, artifacts, model):
    facts = ModelFacts(artifact="tiny", architecture="Llama", num_parameters=10**5, size_bytes=10**6, profile="none")
    service = Service(submission_id="7b_v1", run=1, model=facts, cause="test", token=TOKEN)
    lines = asyncio.Queue()
    with pytest.raises(PermanentError, match="Redeploy to build it again"):
        async with runtime.start(service, lines.put, lines.put):
            pass
    await artifacts.store("tiny", model)
    async with runtime.start(service, lines.put, lines.put) as started, httpx.AsyncClient(trust_env=False) as http:
        url = f"{started.address}/predict"
        body = {"conversation": HELLO}
        assert (await http.post(url, json=body)).status_code == 401
        assert "model_output" in (await http.post(url, json=body, headers={"Authorization": f"Bearer {TOKEN}"})).json()
        await runtime.remove_orphans(lambda: [service.engine])
        assert any(dict(runtime.hardware(service.engine)).values())
        predictors()[-1].kill()
        assert await started.wait()
    await runtime.remove(service)
    await runtime.remove(service)
    await eventually(lambda: not predictors())
    assert runtime.allocator.placements == {}


async def test_the_contract_on_child_processes(settings, model):
    async with open_artifacts(settings) as artifacts:
        await check_contract(ProcessRuntime(settings, artifacts, DeviceAllocator(settings, [])), artifacts, model)


async def test_a_completions_server_that_hangs_behind_a_live_predictor_is_noticed(settings, tiny_model, tmp_path):
    """A file server stands in for it, and lists one model."""
    (tmp_path / "v1").mkdir()
    (tmp_path / "v1" / "models").write_text('{"data": [{"id": "tiny"}]}')
    command = f"{sys.executable} -m http.server --bind 127.0.0.1 --directory {tmp_path} {{port}}"
    settings = settings.model_copy(update={"engine": "server", "server_command": command, "liveness_timeout": 2})
    facts = ModelFacts(artifact="tiny", architecture="Llama", num_parameters=10**5, size_bytes=10**6, profile="none")
    service = Service(submission_id="a_v1", run=1, model=facts, cause="test")
    lines = asyncio.Queue()
    async with open_artifacts(settings) as artifacts:
        await artifacts.store("tiny", tiny_model)
        runtime = ProcessRuntime(settings, artifacts, DeviceAllocator(settings, []))
        async with runtime.start(service, lines.put, lines.put) as started:
            children = psutil.Process().children(recursive=True)
            [server] = [child for child in children if child.cmdline()[1:3] == ["-m", "http.server"]]
            server.suspend()
            assert (await started.wait()).startswith("The completions server hung")
    await eventually(lambda: not is_alive(server))


async def test_the_contract_on_kserve(kserve, model):
    settings, controller = kserve
    controller.cold_start = True
    async with open_artifacts(settings) as artifacts, open_cluster("tiltyard") as api:
        await check_contract(KServeRuntime(settings, artifacts, api), artifacts, model)
    assert (await controller.http.get(SERVICES)).json()["items"] == []


async def test_vllms_own_reason_is_read_from_its_pod(kserve, model):
    settings, controller = kserve
    crashed = {"exitCode": 1, "message": "RuntimeError: Engine core initialization failed. See root cause above."}
    status = {"name": "kserve-container", "image": "vllm", "imageID": "", "ready": False, "restartCount": 9}
    status |= {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": crashed}}
    controller.stuck_pod_status = lambda name: {"containerStatuses": [status]}
    facts = ModelFacts(artifact="tiny", architecture="Llama", num_parameters=10**5, size_bytes=10**6, profile="none")
    lines = asyncio.Queue()
    async with (
        controller.kubelet(f"(EngineCore pid=7) KeyError: 'w13_weight'\n{crashed['message']}\n"),
        open_artifacts(settings) as artifacts,
        open_cluster("tiltyard") as api,
    ):
        await artifacts.store("tiny", model)
        service = Service(submission_id="a_v1", run=1, model=facts, cause="test", token=TOKEN)
        with pytest.raises(PermanentError, match=r"vLLM exited with status 1 \(KeyError: 'w13_weight'\)"):
            async with KServeRuntime(settings, artifacts, api).start(service, lines.put, lines.put):
                pass


async def test_from_event_to_teardown_through_restarts_of_the_api_and_the_deployer(kserve, cluster, model, nats_url):
    async def names():
        return [item["metadata"]["name"] for item in (await controller.http.get(SERVICES)).json()["items"]]

    async def only(*expected):
        return await names() == list(expected)

    settings, controller = kserve
    settings = settings.model_validate(
        dict(settings) | {"nats_url": nats_url, "profile_requests": 1, "predictor_queue": 2}
    )
    serving = []
    controller.stuck_pod_status = lambda name: None if name.startswith("engine-") and not serving else UNSCHEDULABLE
    async with running(settings, set(ALL_SERVICES) - {"deployer"}) as yard, AsyncExitStack() as deployer:
        await deployer.enter_async_context(run_services(settings, ["deployer"]))
        await yard.bus.jetstream.publish("submission.requested", json.dumps({"model_repo": str(model)}).encode())
        name = (await yard.until_events("submission.accepted"))[0]["submission_id"]
        record = await yard.until_logged(name, "Profiling finished")
        assert (record["gpu_counts"], record["profiled_on_serving_replica"]) == ({"NVIDIA-L4": 1}, True)
        output = await finished(TILTYARD, "show", name, "--manifest", env=environment(home=settings.home))
        shown = yaml.safe_load(output.out)
        [applied] = (await controller.http.get(SERVICES)).json()["items"]
        serving = predictors()
        engine = record["engine"]
        assert shown["spec"] == applied["spec"] and TOKEN not in str(applied)

        async def status_is(ready, generation):
            status = (await controller.http.get(f"{SERVICES}/{engine}")).json()["status"]
            return (status["conditions"][0]["status"], status["observedGeneration"]) == (ready, generation)

        for generation, change in enumerate([("scale", "--replicas=2"), ("rollout", "restart")], start=2):
            controller.rollouts_finish.clear()
            await asyncio.to_thread(cluster.kubectl, *change, f"deployment/{engine}-predictor")
            for ready in ("Unknown", "True"):
                await eventually(partial(status_is, ready, generation))
                assert "model_output" in await yard.post(f"/models/{name}/chat", HELLO)
                controller.rollouts_finish.set()
        assert not any("not ready" in line for line in await yard.log(name))

        await deployer.aclose()
        shown["metadata"] |= {"name": "orphan", "labels": shown["metadata"]["labels"] | {"tiltyard/service": "gone"}}
        assert (await controller.http.post(SERVICES, json=shown)).is_success
        await deployer.enter_async_context(run_services(settings, ["deployer"]))
        await eventually(lambda: only(engine))
        await asyncio.to_thread(cluster.server.kill)
        assert "model_output" in await yard.post(f"/models/{name}/chat", HELLO)
        stuck = await yard.submit(model, quantization_profile="none")
        await asyncio.to_thread(cluster.server.start)
        await yard.until_logged(stuck, "Its pod is unschedulable (0/3 nodes)")
        assert predictors() == serving, "it was adopted"

        controller.stuck_pod_status = lambda name: UNSCHEDULABLE
        await controller.http.delete(f"{SERVICES}/{engine}")
        await yard.until_logged(name, "The InferenceService was deleted")
        for submission_id in (name, stuck):
            await yard.act(submission_id, "teardown")
        await eventually(only)
        await eventually(lambda: not predictors())


async def test_adapters_and_a_variant_are_one_service_and_answer_from_two_replicas_after_one_restarts(
    kserve, model, tmp_path
):
    async def replies():
        """Twice each, so that both replicas are asked."""
        answers = [await greedy_reply(yard, name) for name in names for _ in range(2)]
        assert answers[::2] == answers[1::2] and len(set(controller.served_by[-len(answers) :])) == 2
        return answers[::2]

    settings, controller = kserve
    controller.torch_replicas = 2
    adapters = [tiny.adapter(tmp_path / f"adapter-{seed}", model, seed, target_modules="all-linear") for seed in (1, 2)]
    async with running(settings, server_command=VLLM, stress_requests=1) as yard:
        names = [await yard.submit(repo) for repo in (model, *adapters)]
        names.append(await yard.submit(model, system_prompt="Be brief."))
        [engine] = {(await yard.settled(name))["engine"] for name in names}
        [applied] = (await controller.http.get(SERVICES)).json()["items"]
        assert applied["metadata"]["name"] == engine
        assert (await yard.get(f"/models/{names[1]}/manifest"))["spec"] == applied["spec"]
        before = await replies()
        assert len(set(before[:3])) == 3

        killed = next(process for process in predictors() if "tiltyard_process.lifeline" not in process.cmdline())
        [port] = [int(option.removeprefix("--port=")) for option in killed.cmdline() if option.startswith("--port=")]
        killed.kill()
        await eventually(lambda: not killed.is_running())  # A zombie's other threads may still hold its socket.
        await eventually(lambda: servers.listens(port))
        assert await replies() == before
        assert not any("Starting it again" in line for line in await yard.log(names[1]))


async def test_a_service_of_one_submission_alone_gives_way_to_a_shared_engine(kserve, model, nats_url):
    """Version 0.1.0 named an `InferenceService` after its submission, and labelled it with the run."""

    async def names():
        return [item["metadata"]["name"] for item in (await controller.http.get(SERVICES)).json()["items"]]

    async def is_only_the_engine_left():
        return await names() == [service.engine]

    settings, controller = kserve
    settings = settings.model_validate(dict(settings) | {"nats_url": nats_url, "profile_requests": 0})
    async with running(settings, set(ALL_SERVICES) - {"deployer"}, stress_requests=1) as yard:
        async with run_services(settings, ["deployer"]):
            name = await yard.submit(model)
            await yard.settled(name)
        [service] = (await (await open_services(yard.bus)).read_all()).values()
        await controller.http.delete(SERVICES)
        old = render_manifest(service, json.loads((model / "config.json").read_text()), settings)
        old["metadata"]["name"] = "model-v1"
        old["metadata"]["labels"][KEY_LABEL] = old["spec"]["predictor"]["labels"][KEY_LABEL] = service.key
        controller.stuck_pod_status = lambda name: UNSCHEDULABLE if name == "model-v1" else None
        (await controller.http.post(SERVICES, json=old)).raise_for_status()
        async with run_services(settings, ["deployer"]):
            await eventually(is_only_the_engine_left)
            assert (await yard.until_logged(name, "The predictor is serving again"))["engine"] == service.engine
            assert "model_output" in await yard.post(f"/models/{name}/chat", HELLO)


@pytest.mark.parametrize("overlay", ["dev", "production"])
async def test_an_overlay_passes_a_strict_dry_run_in_a_restricted_namespace(cluster, overlay):
    """Pod security only warns about a Deployment, so its warnings are errors here."""
    strict = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--server-side", "--force-conflicts"]
    objects = json.loads(cluster.kubectl("apply", "-k", f"k8s/overlays/{overlay}", *strict, "-o", "json"))["items"]
    deployments = [item for item in objects if item["kind"] == "Deployment"]
    assert {item["spec"]["template"]["spec"]["containers"][0]["args"][1] for item in deployments} == set(ALL_SERVICES)
    for item in deployments:
        [container] = item["spec"]["template"]["spec"]["containers"]
        assert container["resources"]["requests"]["ephemeral-storage"]
        keys = [variable for variable in container["env"] if variable["name"].startswith("AWS_")]
        assert all(key["valueFrom"]["secretKeyRef"]["optional"] for key in keys), "a role may take their place"
    [config] = [item["data"] for item in objects if item["kind"] == "ConfigMap" and "TILTYARD_URL" in item["data"]]
    assert config.get("TILTYARD_NATS_REPLICAS") == ("3" if overlay == "production" else None)
    config["TILTYARD_NATS_URL"] = "nats://from-the-secret"
    loading = "from tiltyard_process.settings import load_settings; print(load_settings().runtime)"
    assert (await finished(sys.executable, "-c", loading, env=config)).out == "kserve\n"
    async with cluster.client() as http:
        careless = {
            "metadata": {"name": "a"},
            "spec": {"serviceAccountName": "deployer", "containers": [{"name": "a", "image": "a"}]},
        }
        assert "restricted" in (await http.post(PODS, json=careless, params={"dryRun": "All"})).text
