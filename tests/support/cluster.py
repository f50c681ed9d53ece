"""A real Kubernetes API server on loopback, and a stand-in for KServe's controller."""

import asyncio
import gzip
import json
import os
import ssl
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import urlsplit

import httpx
from aiohttp import test_utils, web

from tests.support import servers
from tests.support.commands import ROOT
from tests.support.waiting import eventually
from tiltyard_artifacts.store import MANIFEST
from tiltyard_process.child import start_child, with_lifeline
from tiltyard_process.tasks import cancel_and_wait, until_first_ends

SERVICES = "/apis/serving.kserve.io/v1beta1/namespaces/tiltyard/inferenceservices"
PODS = "/api/v1/namespaces/tiltyard/pods"
DEPLOYMENTS = "/apis/apps/v1/namespaces/tiltyard/deployments"
MERGE_PATCH = {"Content-Type": "application/merge-patch+json"}
POLL_SECONDS = 0.4
ADMIN_TOKEN = "admin-token"
ADMIN_HEADERS = {"Authorization": f"Bearer {ADMIN_TOKEN}"}


def inference_service_crd():
    """Reads KServe's real CustomResourceDefinition if OUTSIDE_TEST_DATA has it, and otherwise our minimal one."""
    real = Path(os.environ.get("OUTSIDE_TEST_DATA", ""), "kserve_inferenceservice_crd.yaml.gz")
    if real.exists():
        return gzip.decompress(real.read_bytes())
    return Path(__file__).with_name("inference_service_crd.yaml").read_bytes()


class Cluster:
    """An administrator's access to a running API server."""

    def __init__(self, folder, port, server):
        self.folder = folder
        self.server = server
        self.url = f"https://127.0.0.1:{port}"
        self.certificate = str(folder / "apiserver.crt")
        self._admin_kubeconfig = self.write_kubeconfig("admin", ADMIN_TOKEN)

    def write_kubeconfig(self, user, token):
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": self.certificate}}],
            "users": [{"name": user, "user": {"token": token}}],
        }
        file = self.folder / f"{user}.json"
        file.write_text(json.dumps(config))
        return file

    def kubectl(self, *arguments, stdin=None):
        options = ["--kubeconfig", self._admin_kubeconfig, "--cache-dir", self.folder / "cache", "-n", "tiltyard"]
        command = [servers.program("kubectl"), *options, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, cwd=ROOT)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def client(self):
        tls = ssl.create_default_context(cafile=self.certificate)
        return httpx.AsyncClient(base_url=self.url, verify=tls, headers=ADMIN_HEADERS, trust_env=False, timeout=30)


@contextmanager
def api_server(folder):
    etcd_port, etcd_peer_port, port = servers.free_ports(3)
    etcd_url = f"http://127.0.0.1:{etcd_port}"
    etcd = [
        servers.program("etcd"),
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        f"--listen-peer-urls=http://127.0.0.1:{etcd_peer_port}",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
    ]
    (folder / "tokens.csv").write_text(f"{ADMIN_TOKEN},admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True, capture_output=True)
    kube_apiserver = [
        servers.program("kube-apiserver"),
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        f"--etcd-servers={etcd_url}",
        "--endpoint-reconciler-type=none",
        "--authorization-mode=RBAC",
        "--token-auth-file=tokens.csv",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=test",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
    ]

    def is_ready():
        with suppress(httpx.TransportError, OSError):
            tls = ssl.create_default_context(cafile=folder / "apiserver.crt")
            response = httpx.get(f"https://127.0.0.1:{port}/readyz", verify=tls, headers=ADMIN_HEADERS, trust_env=False)
            return response.is_success
        return False

    with (
        servers.running(etcd, folder, lambda: servers.listens(etcd_port)),
        servers.running(kube_apiserver, folder, is_ready) as server,
    ):
        yield Cluster(folder, port, server)


class Controller:
    """Runs each service's two commands on loopback, and sets its status.

    As KServe does, it makes a Deployment, copies that one's generation, and calls the service unready during a rollout.
    A test may clear `rollouts_finish` to hold one up.

    A test may set `stuck_pod_status`. Where it gives a status for a service's name, that service's pod never starts.

    Predictors are forked, which spares them their imports. With `cold_start` they start exactly as in a container.

    With `torch_replicas`, so many predictors run without a server, since llama.cpp loads no adapters. They take the
    requests in turn, and `served_by` lists the port of the one that took each.
    """

    def __init__(self, http, artifacts, folder, secret):
        self.http = http
        self.stuck_pod_status = lambda name: None
        self.after_download = lambda folder: None
        self.rollouts_finish = asyncio.Event()
        self.rollouts_finish.set()
        self.cold_start = False
        self.torch_replicas = 0
        self.served_by = []
        self._node = None
        self._artifacts = artifacts
        self._folder = folder
        self._secret = secret
        self._pod_tasks = {}

    async def run(self):
        try:
            while True:
                with suppress(httpx.HTTPError):
                    await self._reconcile()
                await asyncio.sleep(POLL_SECONDS)
        finally:
            await cancel_and_wait(*self._pod_tasks.values())

    async def _reconcile(self):
        listing = await self._send("GET", SERVICES)
        services = {service["metadata"]["uid"]: service for service in listing["items"]}
        for uid in services.keys() - self._pod_tasks.keys():
            self._pod_tasks[uid] = asyncio.create_task(self._run_pod(services[uid]))
        ended_uids = [uid for uid, task in self._pod_tasks.items() if uid not in services or task.done()]
        for uid in ended_uids:
            task = self._pod_tasks.pop(uid)
            await cancel_and_wait(task)
            assert task.cancelled() or isinstance(task.exception(), httpx.HTTPError), repr(task.exception())

    async def _send(self, method, path, **request):
        response = await self.http.request(method, path, **request)
        return response.raise_for_status().json()

    async def _set_status(self, path, status):
        await self._send("PATCH", f"{path}/status", json={"status": status}, headers=MERGE_PATCH)

    async def _run_pod(self, service):
        name = service["metadata"]["name"]
        predictor = service["spec"]["predictor"]
        kserve_fields = ("labels", "minReplicas", "maxReplicas")
        spec = {field: value for field, value in predictor.items() if field not in kserve_fields}
        pod = {"metadata": {"generateName": f"{name}-", "labels": predictor["labels"]}, "spec": spec}
        pod["spec"] = pod["spec"] | {"nodeName": self._node}
        created = await self.http.post(PODS, json=pod)
        assert created.is_success, created.text  # The namespace enforces the restricted level.
        path = f"{PODS}/{created.json()['metadata']['name']}"
        template = {"metadata": {"labels": predictor["labels"]}, "spec": spec}
        selector = {"matchLabels": predictor["labels"]}
        deployment = {"metadata": {"name": f"{name}-predictor"}, "spec": {"selector": selector, "template": template}}
        try:
            await self.http.delete(f"{DEPLOYMENTS}/{name}-predictor")
            await self._send("POST", DEPLOYMENTS, json=deployment)
            if status := self.stuck_pod_status(name):
                await self._set_status(path, status)
                await asyncio.Event().wait()
            if self.torch_replicas:
                await self._run_torch_replicas(name, spec["containers"])
            while True:
                await self._run_containers(name, spec["containers"], path)
        finally:
            with suppress(httpx.HTTPError):
                await self.http.delete(path, params={"gracePeriodSeconds": 0})

    async def _run_containers(self, name, containers, pod_path):
        """Serves until the last container, which is the predictor, exits."""
        server_port, predictor_port = servers.free_ports(2)
        async with AsyncExitStack() as stack:
            for container in containers:
                env = {variable["name"]: self._value_of(variable) for variable in container["env"]}
                if uri := env.get("STORAGE_URI"):
                    model_folder = await self._download(uri, name)
                command = _local_command(
                    container["command"], model_folder, self._folder / "volume", server_port, predictor_port
                )
                child = await stack.enter_async_context(self._start_container(command, env))
            while not servers.listens(predictor_port):
                if child.status is not None:
                    await self._report_exit(pod_path, container, child)
                    await asyncio.Event().wait()
                await asyncio.sleep(0.1)
            await until_first_ends(child.wait(), self._follow_rollouts(name, predictor_port))
        await self._report(name, predictor_port, "False", await self._generation_of(name))

    async def _report_exit(self, pod_path, container, child):
        terminated = {"exitCode": child.status, "message": "\n".join(child.lines)}
        status = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0}
        status |= {"ready": False, "state": {"terminated": terminated}}
        await self._set_status(pod_path, {"containerStatuses": [status]})

    async def _run_torch_replicas(self, name, containers):
        server, predictor = containers
        [uri] = [variable["value"] for variable in server["env"] if variable["name"] == "STORAGE_URI"]
        model_folder = await self._download(uri, name)
        env = {variable["name"]: self._value_of(variable) for variable in predictor["env"]}
        arguments = [argument for argument in predictor["command"] if not argument.startswith("--server=")]
        ports = servers.free_ports(self.torch_replicas)
        turns = cycle(ports)

        async def keep_running(port):
            command = _local_command(arguments, model_folder, self._folder / f"volume-{port}", 0, port)
            while True:
                async with self._start_container(command, env) as child:
                    await child.wait()

        async def forward(request):
            port = next(port for port in islice(turns, len(ports)) if servers.listens(port))
            self.served_by.append(port)
            headers = {
                name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers
            }
            async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as http:
                answer = await http.request(request.method, request.path, content=await request.read(), headers=headers)
            return web.Response(status=answer.status_code, body=answer.content)

        async def report_when_ready(port):
            await eventually(lambda: all(map(servers.listens, ports)))
            await self._follow_rollouts(name, port)

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", forward)
        async with test_utils.TestServer(app) as balancer:
            await until_first_ends(*map(keep_running, ports), report_when_ready(balancer.port))

    @asynccontextmanager
    async def kubelet(self, log):
        """Puts new pods on a node on loopback, from which the API server gets this log for every container."""

        async def send_log(_):
            return web.Response(text=log)

        self._folder.mkdir(exist_ok=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(servers.self_signed(self._folder / "kubelet.pem"))
        app = web.Application()
        app.router.add_get("/containerLogs/{container:.*}", send_log)
        server = test_utils.TestServer(app)
        await server.start_server(ssl=tls)
        addresses = [{"type": "InternalIP", "address": "127.0.0.1"}]
        status = {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": server.port}}}
        self._node = f"node-{server.port}"
        await self._send("POST", "/api/v1/nodes", json={"metadata": {"name": self._node}, "status": status})
        try:
            yield
        finally:
            await server.close()

    async def _follow_rollouts(self, name, port):
        observed = None
        while True:
            with suppress(httpx.HTTPError):  # The pod outlives an outage of the API.
                generation = await self._generation_of(name)
                if generation != observed:
                    await self._report(name, port, "Unknown", generation)
                    await self.rollouts_finish.wait()
                    await self._report(name, port, "True", generation)
                    observed = generation
            await asyncio.sleep(POLL_SECONDS)

    def _start_container(self, command, env):
        if command[0] == sys.executable and not self.cold_start:
            return start_child(command, environment=env, preload="tiltyard_predictor.preload")
        return start_child(with_lifeline(command), environment=env)

    async def _generation_of(self, name):
        return (await self._send("GET", f"{DEPLOYMENTS}/{name}-predictor"))["metadata"]["generation"]

    def _value_of(self, variable):
        return variable.get("value") or self._secret.get(variable["valueFrom"]["secretKeyRef"]["key"], "")

    async def _download(self, uri, name):
        assert uri.startswith(self._artifacts.backend.location)
        _, _, artifact = urlsplit(uri).path.rpartition("/")
        folder = self._folder / name
        for file in (*(await self._artifacts.manifest(artifact)).files, MANIFEST):  # KServe checks none of them.
            await self._artifacts.backend.get_file(f"{artifact}/{file}", folder / file)
        self.after_download(folder)
        return folder

    async def _report(self, name, port, ready, generation):
        status = {
            "conditions": [{"type": "Ready", "status": ready}],
            "observedGeneration": generation,
            "address": {"url": f"http://127.0.0.1:{port}"},
        }
        await self._set_status(f"{SERVICES}/{name}", status)


def _local_command(command, model_folder, volume, server_port, predictor_port):
    """Rewrites a container's command for this machine's Python, folders and ports."""
    whole_arguments = {
        "python": sys.executable,
        "8000": str(server_port),
        "--port=8000": f"--port={server_port}",
        "--port=8080": f"--port={predictor_port}",
    }
    local = []
    for argument in command:
        argument = whole_arguments.get(argument, argument).replace("/mnt/adapters", str(volume))
        local.append(argument.replace("/mnt/models", str(model_folder)).replace(":8000/", f":{server_port}/"))
    return [*local, "--host", "127.0.0.1"]
