"""compose.yaml's commands and environments as processes. The slim image's services see only its packages."""

import importlib.metadata
import json
import os
import re
import sys
import tomllib
import venv
from collections import defaultdict
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from tests.support import servers
from tests.support.commands import ROOT, finished, in_background
from tests.support.installation import HELLO, attached, predictors
from tests.support.waiting import eventually
from tiltyard_cli.embedded.services import SERVICES
from tiltyard_clients.credentials import Connection
from tiltyard_process.settings import Settings

pytestmark = pytest.mark.e2e

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SLIM = PROJECT["dependency-groups"]["control-plane"]
OUTSIDE = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME")}


async def config(*arguments, shell=None):
    command = servers.program("docker-compose"), *arguments, "config", "--format", "json"
    return await finished(*command, cwd=ROOT, env=OUTSIDE | (shell or {}))


@pytest.fixture
async def secrets_file(tmp_path):
    await finished(sys.executable, ROOT / "scripts" / "make_env.py", tmp_path / ".env")
    return tmp_path / ".env"


@pytest.fixture
def slim_python(tmp_path):
    """A new environment, with links to the group's packages and what they require."""
    venv.create(tmp_path / "slim")
    site, waiting, seen = next(tmp_path.glob("slim/lib/*/site-packages")), list(map(Requirement, SLIM)), set()
    while waiting:
        if (key := ((wanted := waiting.pop()).name, *wanted.extras)) in seen:
            continue
        seen.add(key)
        package = importlib.metadata.distribution(wanted.name)
        for needed in map(Requirement, package.requires or ()):
            if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
                waiting.append(needed)
        for top in {file.parts[0] for file in package.files} - {
            "..",
            "__pycache__",
            *(path.name for path in site.iterdir()),
        }:
            (site / top).symlink_to(package.locate_file(top))
    (site / "tiltyard.pth").write_text(f"{ROOT / 'libs'}\n{ROOT / 'services'}\n")
    [ours] = Path(importlib.metadata.distribution("tiltyard").locate_file("")).glob("tiltyard-*.dist-info")
    (site / ours.name).symlink_to(ours)
    assert not (site / "torch").exists() and set(SLIM) < set(PROJECT["project"]["dependencies"])
    return tmp_path / "slim" / "bin" / "python"


async def test_secrets_are_required_versions_pinned_and_only_the_gateway_published(secrets_file):
    assert "make_env.py" in (await config("--env-file", os.devnull)).err
    services = json.loads(
        (await config("--env-file", secrets_file, "-f", "compose.yaml", "-f", "compose.gpu.yaml")).out
    )["services"]
    assert [name for name, service in services.items() if service.get("ports")] == ["gateway"]
    assert all(service["healthcheck"] for service in services.values())
    for service in services.values():
        assert "image" not in service if "build" in service else re.search(r":\d+\.\d+", service["image"])
    assert "0.0.0.0" not in " ".join(services["seaweedfs"]["command"]), "its gRPC port asks for no key"
    assert services["deployer"]["build"]["target"] == "gpu"


async def test_a_secret_reaches_only_the_services_that_use_it(secrets_file, tmp_path):
    secret_settings = [name for name, field in Settings.model_fields.items() if "SecretStr" in str(field.annotation)]
    secrets = ["HF_TOKEN", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
    shell = dict.fromkeys(secrets, "from-the-shell")
    secrets += [f"TILTYARD_{name.upper()}" for name in secret_settings]
    (tmp_path / "tiltyard.env").write_text("".join(f"{name}=own\n" for name in [*secrets, "TILTYARD_FF_SAMPLES"]))

    rendered = await config("-f", "compose.yaml", "--project-directory", tmp_path, shell=shell)
    assert "from-the-shell" not in rendered.out
    receivers = defaultdict(set)
    for name, service in json.loads(rendered.out)["services"].items():
        for variable, value in service["environment"].items():
            if value == "own":
                receivers[variable].add(name)
    assert receivers == {
        "TILTYARD_FF_SAMPLES": {*SERVICES, "migrate"},
        "HF_TOKEN": {"quantizer", "deployer", "ff-scorer", "referee", "trainer"},
        "TILTYARD_FUNCTION_KEYS": {"gateway"},
        "TILTYARD_WEBHOOK_URLS": {"notifier"},
        "TILTYARD_WEBHOOK_SECRET": {"notifier"},
        "TILTYARD_FF_JUDGE_KEY": {"ff-scorer"},
        "TILTYARD_BATTLE_JUDGE_KEY": {"referee"},
    }


async def test_an_earlier_env_file_gains_the_new_secret_and_keeps_its_own(secrets_file):
    earlier = re.sub(r"SEAWEEDFS.*\n", "", secrets_file.read_text())
    secrets_file.write_text(earlier)
    assert "make_env.py" in (await config("--env-file", secrets_file)).err
    for status in (0, 1):
        assert (await finished(sys.executable, ROOT / "scripts" / "make_env.py", secrets_file)).status == status
    assert secrets_file.read_text().startswith(earlier)
    assert (await config("--env-file", secrets_file)).status == 0


async def test_containers_may_start_in_any_order_and_the_gateway_has_time_to_drain(secrets_file):
    services = json.loads((await config("--env-file", secrets_file)).out)["services"]
    assert [name for name, service in services.items() if "network_mode" in service] == []
    assert "deployer" in services["gateway"]["depends_on"]
    minutes, seconds = re.fullmatch(r"(\d+)m(\d+)s", services["gateway"]["stop_grace_period"]).groups()
    pod = yaml.safe_load((ROOT / "k8s/base/patches/gateway.yaml").read_text())["spec"]["template"]["spec"]
    assert 60 * int(minutes) + int(seconds) == pod["terminationGracePeriodSeconds"] > Settings().chat_timeout + 15


async def test_a_model_goes_through_the_services_of_compose(
    secrets_file, slim_python, tmp_path, nats_url, postgres_url, s3_server, tiny_model, tiny_judge
):
    services = json.loads((await config("--env-file", secrets_file)).out)["services"]
    ports = dict(zip([*SERVICES, "migrate"], servers.free_ports(len(SERVICES) + 1), strict=True))
    gateway = f"http://127.0.0.1:{ports['gateway']}"
    addresses = s3_server | {
        "TILTYARD_NATS_URL": nats_url,
        "TILTYARD_DATABASE_URL": postgres_url,
        "TILTYARD_URL": gateway,
    }
    addresses |= dict.fromkeys(("TILTYARD_HOST", "TILTYARD_PREDICTOR_HOST"), "127.0.0.1")
    addresses["TILTYARD_STAGING_DIR"] = str(tmp_path / "staging")
    own_settings = {"TILTYARD_FF_SAMPLES": "4", "TILTYARD_FF_JUDGE": str(tiny_judge), "TILTYARD_TEARDOWN_AFTER": "0"}
    own_settings |= {"TILTYARD_PROFILE_REQUESTS": "0"}  # As tiltyard.env would give them.

    def start(name):
        here = addresses | dict.fromkeys(("TILTYARD_PORT", "TILTYARD_PROBE_PORT"), str(ports[name]))
        given = services[name]["environment"]
        env = {variable: value and here.get(variable, value) for variable, value in given.items()}
        image = {"TILTYARD_HOME": str(tmp_path / name), "TILTYARD_CACHE_DIR": str(tmp_path / "cache")}
        python = slim_python if services[name]["build"]["target"] == "control-plane" else sys.executable
        command = python, "-P", "-m", "tiltyard_cli", *services[name]["command"]
        return in_background(*command, env=OUTSIDE | image | own_settings | env, log=tmp_path / f"{name}.log")

    async with start("migrate") as migrating:
        assert await migrating.wait() == 0
    async with AsyncExitStack() as stack:
        processes = {name: await stack.enter_async_context(start(name)) for name in SERVICES}
        for name, process in processes.items():
            await eventually(lambda n=name, p=process: servers.listens(ports[n]) or p.returncode is not None)
            check = (
                services[name]["healthcheck"]["test"][-1]
                .replace("8470", str(ports[name]))
                .replace("timeout=8", "timeout=60")
            )
            assert (await finished(slim_python, "-c", check, env=OUTSIDE)).status == 0, name
        key = services["gateway"]["environment"]["TILTYARD_ADMIN_KEY"]
        async with attached(Connection(url=gateway, api_key=key, nats_url=nats_url)) as yard:
            await yard.settled(name := await yard.submit(tiny_model))
            assert "Hello there" in (await yard.post(f"/models/{name}/chat", HELLO))["model_input"]
            await yard.until(name, lambda record: record["family_friendly_samples"] == 4)
            assert len(await yard.get(f"/models/{name}/worst_replies")) == 4
            await yard.act(name, "deactivate")
            assert (await yard.until_logged(name, "Removed the service"))["status"] == "torndown"
            assert predictors(processes["deployer"].pid) == []
    assert [process.returncode for process in processes.values()] == [0] * len(SERVICES)
    assert list(tmp_path.glob("staging/*")) == list(tmp_path.glob("*/serving/*")) == list(tmp_path.glob("*/*.db")) == []
    imports = (
        "import tiltyard_deployer.runtimes.kserve.runtime, tiltyard_deployer.service, tiltyard_cli.operations.doctor"
    )
    assert (await finished(slim_python, "-P", "-c", imports, env=OUTSIDE)).err == "", "Kubernetes runs these on it too"
