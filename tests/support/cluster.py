"""A real Kubernetes API server on loopback, and a stand-in for KServe's controller."""

import asyncio
import json
import ssl
import subprocess
import sys
from contextlib import AsyncExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import httpx

from tests.support import servers
from tests.support.commands import ROOT
from tiltyard_process.child import start_child, with_lifeline
from tiltyard_tasks import cancel_and_wait

SERVICES = "/apis/serving.kserve.io/v1beta1/namespaces/tiltyard/inferenceservices"
PODS = "/api/v1/namespaces/tiltyard/pods"
MERGE = {"Content-Type": "application/merge-patch+json"}


class Cluster:
    def __init__(self, folder, port, server):
        self.folder, self.server, self.url = folder, server, f"https://127.0.0.1:{port}"
        self._admin = self.kubeconfig("admin", "admin-token")

    def kubeconfig(self, name, token):
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
        }
        config["clusters"] = [
            {"name": "test", "cluster": {"server": self.url, "certificate-authority": self.certificate}}
        ]
        (file := self.folder / f"{name}.json").write_text(
            json.dumps(config | {"users": [{"name": name, "user": {"token": token}}]})
        )
        return file

    @property
    def certificate(self):
        return str(self.folder / "apiserver.crt")

    def kubectl(self, *arguments, stdin=None):
        command = [
            servers.program("kubectl"),
            "--kubeconfig",
            self._admin,
            "--cache-dir",
            self.folder / "cache",
            "-n",
            "tiltyard",
        ]
        done = subprocess.run([*command, *arguments], input=stdin, capture_output=True, cwd=ROOT)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def client(self):
        verify, headers = ssl.create_default_context(cafile=self.certificate), {"Authorization": "Bearer admin-token"}
        return httpx.AsyncClient(base_url=self.url, verify=verify, headers=headers, trust_env=False, timeout=30)


@contextmanager
def api_server(folder):
    client, peer, port = servers.free_ports(3)
    etcd = [
        servers.program("etcd"),
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        f"--listen-peer-urls=http://127.0.0.1:{peer}",
    ]
    etcd += [f"--{kind}-client-urls=http://127.0.0.1:{client}" for kind in ("listen", "advertise")]
    (folder / "tokens.csv").write_text("admin-token,admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key", "2048"], check=True, capture_output=True)
    flags = {"bind-address": "127.0.0.1", "advertise-address": "127.0.0.1", "secure-port": port, "cert-dir": folder}
    flags |= {
        "etcd-servers": f"http://127.0.0.1:{client}",
        "endpoint-reconciler-type": "none",
        "authorization-mode": "RBAC",
    }
    flags |= {
        "token-auth-file": "tokens.csv",
        "service-cluster-ip-range": "10.0.0.0/24",
        "service-account-issuer": "test",
    }
    flags |= dict.fromkeys(("service-account-key-file", "service-account-signing-key-file"), "accounts.key")

    def is_ready():
        with suppress(httpx.TransportError, OSError):
            verify, headers = (
                ssl.create_default_context(cafile=folder / "apiserver.crt"),
                {"Authorization": "Bearer admin-token"},
            )
            return httpx.get(
                f"https://127.0.0.1:{port}/readyz", verify=verify, headers=headers, trust_env=False
            ).is_success

    with (
        servers.running(etcd, folder, lambda: servers.listens(client)),
        servers.running(
            [servers.program("kube-apiserver"), *(f"--{n}={v}" for n, v in flags.items())], folder, is_ready
        ) as server,
    ):
        yield Cluster(folder, port, server)


class Controller:
    """Runs each service's two commands on loopback, and sets its status. With `trouble`, its pod never starts."""

    def __init__(self, http, artifacts, folder, secret):
        self.http, self._artifacts, self._folder, self._secret = http, artifacts, folder, secret
        self.trouble, self.running = lambda name: None, {}

    async def run(self):
        try:
            while True:
                with suppress(httpx.HTTPError):
                    found = {item["metadata"]["uid"]: item for item in (await self._send("GET", SERVICES))["items"]}
                    for uid in found.keys() - self.running.keys():
                        self.running[uid] = asyncio.create_task(self._keep(found[uid]))
                    for uid in [uid for uid, task in self.running.items() if uid not in found or task.done()]:
                        await cancel_and_wait(task := self.running.pop(uid))
                        assert task.cancelled() or isinstance(task.exception(), httpx.HTTPError), repr(task.exception())
                await asyncio.sleep(0.1)
        finally:
            await cancel_and_wait(*self.running.values())

    async def _send(self, method, path, **request):
        return (await self.http.request(method, path, **request)).raise_for_status().json()

    async def _keep(self, service):
        name, predictor = service["metadata"]["name"], service["spec"]["predictor"]
        spec = {
            field: part for field, part in predictor.items() if field not in ("labels", "minReplicas", "maxReplicas")
        }
        pod = {"metadata": {"generateName": f"{name}-", "labels": predictor["labels"]}, "spec": spec}
        created = await self.http.post(PODS, json=pod)
        assert created.is_success, created.text  # The namespace enforces the restricted level.
        path = f"{PODS}/{created.json()['metadata']['name']}"
        try:
            if status := self.trouble(name):
                await self._send("PATCH", f"{path}/status", json={"status": status}, headers=MERGE)
                await asyncio.Event().wait()
            while True:
                await self._serve(name, spec["containers"])
        finally:
            with suppress(httpx.HTTPError):
                await self.http.delete(path, params={"gracePeriodSeconds": 0})

    async def _serve(self, name, containers):
        async def report(ready):
            status = {
                "conditions": [{"type": "Ready", "status": str(ready)}],
                "address": {"url": f"http://127.0.0.1:{port}"},
            }
            await self._send("PATCH", f"{SERVICES}/{name}/status", json={"status": status}, headers=MERGE)

        server_port, port = servers.free_ports(2)
        async with AsyncExitStack() as stack:
            for container in containers:
                env = {
                    e["name"]: e.get("value") or self._secret[e["valueFrom"]["secretKeyRef"]["key"]]
                    for e in container["env"]
                }
                if uri := env.get("STORAGE_URI"):
                    assert uri.startswith(self._artifacts.backend.location)
                    models = await self._artifacts.fetch(urlsplit(uri).path.rpartition("/")[2], self._folder / name)
                places = {"python": sys.executable, "8000": str(server_port), "--port=8080": f"--port={port}"}
                command = [
                    places.get(a, a).replace("/mnt/models", str(models)).replace(":8000/", f":{server_port}/")
                    for a in container["command"]
                ]
                child = await stack.enter_async_context(
                    start_child(with_lifeline([*command, "--host", "127.0.0.1"]), environment=env)
                )
            while not servers.listens(port):
                assert child.status is None, child.lines
                await asyncio.sleep(0.1)
            await report(True)
            await child.wait()
        await report(False)
