import re
import sys

import pytest
from aiohttp import test_utils, web
from hypothesis import given
from hypothesis import strategies as st

from tiltyard.states import ModelFacts
from tiltyard_bus.protocols.service_registry import Service
from tiltyard_clients.predictor import TOKEN_VARIABLE
from tiltyard_deployer.runtimes.kserve.manifests import PREDICTOR_PORT, render_manifest
from tiltyard_process.child import start_child
from tiltyard_process.settings import Settings

CONFIG = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "num_hidden_layers": 40}


def service(name="a_v1", role="serving", billions=12, **facts):
    model = ModelFacts(artifact="key", architecture="Llama", num_parameters=billions * 10**9, size_bytes=1, **facts)
    return Service(submission_id=name, run=1, role=role, model=model, cause="")


@given(st.from_regex(r"[a-z0-9_-]{1,64}", fullmatch=True), st.sampled_from(["serving", "profiler"]))
def test_names_and_labels_fit_dns_in_the_longest_namespace(submission_id, role):
    settings = Settings(kube_namespace="n" * 30)
    metadata = render_manifest(service(submission_id, role), CONFIG, settings)["metadata"]
    assert re.fullmatch("[a-z][-a-z0-9]*[a-z0-9]", metadata["name"])
    assert len(f"{metadata['name']}-predictor-{settings.kube_namespace}") <= 63
    assert all(len(value) <= 63 for value in metadata["labels"].values())


def test_submissions_of_one_artifact_have_one_manifest_whatever_they_attach_and_each_a_replica_of_its_own():
    plain, with_reward = service("a_v1"), service("b_v1", reward_repo="team/reward")
    assert render_manifest(plain, CONFIG, Settings()) == render_manifest(with_reward, CONFIG, Settings())
    replicas = [render_manifest(service(name, "profiler"), CONFIG, Settings()) for name in ("a_v1", "b_v1")]
    assert len({plain.engine, *(replica["metadata"]["name"] for replica in replicas)}) == 3
    assert all(replica["spec"]["predictor"]["maxReplicas"] == 1 for replica in replicas)


@pytest.mark.parametrize(
    ("billions", "profile", "expected"),
    [(12, "s0", ("L4", 1)), (12, "none", ("L40S", 1)), (70, "q4", ("L40S", 1)), (70, "s0", ("H100", 2))],
)
def test_gpus_follow_size_and_profile(billions, profile, expected):
    predictor = render_manifest(service(billions=billions, profile=profile), CONFIG, Settings())["spec"]["predictor"]
    server = predictor["containers"][0]
    kind, count = expected
    assert predictor["nodeSelector"]["nvidia.com/gpu.product"].split("-")[1] == kind
    assert server["resources"]["limits"]["nvidia.com/gpu"] == str(count)
    assert f"--tensor-parallel-size {count} " in " ".join(server["command"])


def test_the_kubelet_restarts_a_container_that_stops_answering_but_not_one_that_is_loading():
    settings = Settings(liveness_timeout=7, startup_timeout=600)
    for container in render_manifest(service(), CONFIG, settings)["spec"]["predictor"]["containers"]:
        startup = container["startupProbe"]
        assert container["livenessProbe"]["timeoutSeconds"] == 7
        assert startup["periodSeconds"] * startup["failureThreshold"] >= 600


def test_a_pod_that_is_deleted_has_the_time_of_a_chat_to_finish_and_one_that_hangs_has_not():
    pod = render_manifest(service(), CONFIG, Settings(chat_timeout=500))["spec"]["predictor"]
    assert pod["containers"][0]["command"][-2:] == ["--shutdown-timeout", "500"]
    assert pod["terminationGracePeriodSeconds"] > 500
    assert all(container["livenessProbe"]["terminationGracePeriodSeconds"] <= 30 for container in pod["containers"])


async def test_the_liveness_probe_passes_only_with_an_answer_to_its_token():
    async def ready(request):
        return web.Response(status=200 if request.headers["Authorization"] == "Bearer right" else 401)

    async def passes(token):
        async with start_child([sys.executable, "-c", check], environment={TOKEN_VARIABLE: token}) as child:
            await child.wait()
        return child.status == 0

    app = web.Application()
    app.router.add_get("/readyz", ready)
    predictor = render_manifest(service(), CONFIG, Settings())["spec"]["predictor"]["containers"][1]
    async with test_utils.TestServer(app) as server:
        check = predictor["livenessProbe"]["exec"]["command"][-1].replace(f":{PREDICTOR_PORT}", f":{server.port}")
        assert [await passes("right"), await passes("wrong")] == [True, False]


def test_a_pod_asks_for_the_disk_that_it_fills_and_keeps_its_threads_within_its_cores():
    large = service().model_copy(update={"model": service().model.model_copy(update={"size_bytes": 68 * 10**9})})
    server, predictor = render_manifest(large, CONFIG, Settings())["spec"]["predictor"]["containers"]
    assert int(server["resources"]["requests"]["ephemeral-storage"].removesuffix("Gi")) * 2**30 > 68e9
    for container in (server, predictor):
        [threads] = [variable["value"] for variable in container["env"] if variable["name"] == "OMP_NUM_THREADS"]
        assert int(threads) <= int(container["resources"]["limits"]["cpu"])
