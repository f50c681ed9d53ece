"""Real servers on loopback."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path

import psutil

from scripts.fetch_servers import find_program
from tests.support.outside import reach_for_program

NOBODY = 65534


def free_ports(count):
    """They are below the range of outgoing connections, which could take one before its server does."""
    candidates = random.SystemRandom().sample(range(15_000, 22_000), 200)
    return list(islice(filter(_can_bind, candidates), count))


def _can_bind(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def program(name):
    reach_for_program(name)
    found = find_program(name)
    assert found, f"{name} is not installed: `scripts/fetch_servers.py --e2e` fetches it"
    return found


class Server:
    def __init__(self, command, folder, is_ready, **options):
        self._command, self._folder, self._is_ready, self._options = command, folder, is_ready, options

    def start(self):
        with (self._folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=self._folder, **self._options)
        deadline = time.monotonic() + 90
        while not self._is_ready():
            assert self.process.poll() is None and time.monotonic() < deadline, (
                self._folder / "server.log"
            ).read_text()
            time.sleep(0.1)

    def kill(self):
        """With all its children, as when its machine dies."""
        self.process.send_signal(signal.SIGSTOP)
        children = psutil.Process(self.process.pid).children(recursive=True)
        for process in (*children, self.process):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        psutil.wait_procs(children, timeout=3)


@contextmanager
def running(command, folder, is_ready, stop_with=signal.SIGKILL, note=None, **options):
    """`note` is given the Server, by which a test can kill it and start it again."""
    server = Server(command, folder, is_ready, **options)
    try:
        server.start()
        if note:
            note(server)
        yield server
    finally:
        server.process.send_signal(stop_with)
        server.process.wait()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def self_signed(file):
    """Writes a key and its certificate for 127.0.0.1, which is its own authority."""
    subject = ["-subj", f"/CN={file.stem}", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", "-"]
    file.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    return file


@contextmanager
def nats(program, folder, port, config):
    folder.mkdir(exist_ok=True)
    own = {"listen": f"127.0.0.1:{port}", "jetstream": {"store_dir": str(folder)}}
    (folder / "nats.conf").write_text(json.dumps(own | config, indent=2))
    with running([program, "-c", "nats.conf"], folder, lambda: listens(port)) as server:
        yield server


@contextmanager
def nats_cluster(program, folder):
    """Yields the three nodes by their names, and the list of their URLs."""
    ports = free_ports(6)
    routes = [f"nats://127.0.0.1:{port}" for port in ports[3:]]
    with ExitStack() as stack:
        nodes = {}
        for name, port, route in zip("abc", ports, routes, strict=False):
            cluster = {"name": "test", "listen": route.removeprefix("nats://"), "routes": routes}
            config = {"server_name": name, "cluster": cluster, "authorization": {"token": "the-clusters-token"}}
            nodes[name] = stack.enter_context(nats(program, folder / name, port, config))
        yield nodes, "nats://the-clusters-token@" + ", ".join(f"127.0.0.1:{port}" for port in ports[:3])


@contextmanager
def postgres(note=None, certificate=None):
    """Yields the server's URL, without a database's name. Given a key and its certificate, it needs TLS."""
    programs = program("initdb").parent
    folder = Path(tempfile.mkdtemp(prefix="tiltyard-pg-"))
    user = {}
    if os.geteuid() == 0:  # PostgreSQL refuses root.
        os.chown(folder, NOBODY, NOBODY)
        user = {"user": NOBODY, "group": NOBODY}
    [port] = free_ports(1)

    def is_ready():
        return (
            subprocess.call([programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "tiltyard"]) == 0
        )

    try:
        initdb = [programs / "initdb", "-D", "data", "-U", "tiltyard", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run(initdb, cwd=folder, check=True, capture_output=True, **user)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        if certificate:
            own = Path(shutil.copy(certificate, folder / "server.pem"))
            own.chmod(0o600)
            os.chown(own, user.get("user", -1), user.get("group", -1))
            (folder / "data" / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 trust\n")
            command += ["--ssl=on", f"--ssl_cert_file={own}", f"--ssl_key_file={own}"]
        with running(command, folder, is_ready, signal.SIGQUIT, note, **user):
            yield f"postgresql://tiltyard@127.0.0.1:{port}"
    finally:
        shutil.rmtree(folder)


@contextmanager
def seaweedfs(folder, note=None):
    """Yields the environment that points an S3 client at it."""
    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test-secret"}]}
    writer = {"name": "writer", "credentials": [{"accessKey": "writer", "secretKey": "test-secret"}]}
    identities = [identity | {"actions": ["Admin", "Read", "Write", "List"]}, writer | {"actions": ["Write"]}]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(
            program("weed"),
            "server",
            f"-dir={folder}",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
        ),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=100"),
        # By default it stores nothing for 20 s, while its one master elects itself.
        *("-master.electionTimeout=500ms", "-master.heartbeatInterval=100ms"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]

    with running(command, folder, lambda: listens(ports["s3.port"]), note=note):
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


def llama_server(model):
    """The command, without its port. It takes four candidates at once."""
    options = ["--host", "127.0.0.1", "-np", "4", "-c", "8192", "-t", "1", "-fa", "off", "-ctk", "f32", "-ctv", "f32"]
    return [str(program("llama-server")), "-m", str(model), *options]
