import asyncio
import gc
import os
import uuid
from functools import cache
from pathlib import Path

import asyncpg
import httpx
import hypothesis
import pytest
import structlog
from pydantic import SecretStr

from tests.support import memory_disk, servers
from tests.support.arena import loopback_endpoints
from tests.support.commands import command_server
from tests.support.hub import loopback_hub
from tests.support.installation import settings_in
from tests.support.quantizer import quantize  # noqa: F401
from tiltyard_artifacts.hub.model_files import open_any_model
from tiltyard_bus import Bus
from tiltyard_cli.embedded.nats_download import find_nats_server
from tiltyard_cli.embedded.nats_server import NatsServer
from tiltyard_process.fork_client import forking_children
from tiltyard_process.settings import Settings
from tiltyard_process.settings.model import REWARD_BASE

pytest_plugins = ["tests.support.outside"]

memory_disk.use_for_temporary_files()
gc.set_threshold(50_000)  # With torch imported, every full collection takes half a second.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")

structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("info"))

for variable in [name for name in os.environ if name.startswith("TILTYARD_") and name != "TILTYARD_CACHE_DIR"]:
    del os.environ[variable]  # A test must never reach the developer's own installation.
os.environ |= {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "GOMP_SPINCOUNT": "1000",
    "TQDM_DISABLE": "1",
    "TEST_SECRET": "not-for-predictors",  # It is set before the fork server starts, so a test can look for it there.
}


FIRST_TESTS = ("/predictor/kernels/", "/quantize/test_kernels.py", "/runners/test_runners.py", "runs_from_a_wheel")
"""The longest test starts early, so that no worker is left waiting for it. It reuses what those before it compile."""


def pytest_collection_modifyitems(items):
    items.sort(key=place_in_order)


def place_in_order(item):
    for place, part in enumerate(FIRST_TESTS):
        if part in item.nodeid:
            return place
    return len(FIRST_TESTS)


def pytest_collection_finish():
    gc.freeze()  # What the tests' modules have imported stays, so no collection needs to look at it.


@pytest.fixture(scope="session", autouse=True)
def fork_servers():
    """One for children and one for commands. Each installation would otherwise import torch again."""
    with forking_children(), command_server:
        yield


@pytest.fixture(scope="session", autouse=True)
def certificates_loaded_once():
    """httpx reads the system's certificates for every client, and an installation makes a dozen."""

    @cache
    def shared(trust_env, *_variables):
        return httpx.create_ssl_context(trust_env=trust_env)

    def create_ssl_context(verify, cert, trust_env):
        if verify is not True or cert:
            return httpx.create_ssl_context(verify, cert, trust_env)
        return shared(trust_env, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("httpx._transports.default.create_ssl_context", create_ssl_context)
        yield


@pytest.fixture(scope="session")
def outside_data(outside):
    if not os.environ.get("OUTSIDE_TEST_DATA"):
        pytest.skip("OUTSIDE_TEST_DATA does not name the folder of reference data, which is not in this repository")
    return Path(os.environ["OUTSIDE_TEST_DATA"])


@pytest.fixture(scope="session")
async def nats_program(outside):
    program = await find_nats_server(Settings().cache_dir, print)
    os.environ["PATH"] += f"{os.pathsep}{program.parent}"  # Tests with a cache of their own find it here.
    return program


@pytest.fixture
def nats_server(nats_program, tmp_path):
    """Not yet started."""
    return NatsServer(nats_program, tmp_path / "nats", "token")


@pytest.fixture
async def nats_url(nats_server):
    async with nats_server.running():
        yield nats_server.url


@pytest.fixture
async def bus(nats_url):
    async with Bus.connect(nats_url, "test") as connected:
        yield connected


@pytest.fixture
def settings(tmp_path, nats_program):
    return settings_in(tmp_path)


@pytest.fixture(scope="module")
def shared_settings(tmp_path_factory, nats_program):
    """For a module's fixture `installation`, which its tests share."""
    return settings_in(tmp_path_factory.mktemp("shared"))


@pytest.fixture
async def own_arena(installation):
    async with installation.new_arena() as yard:
        yield yard


@pytest.fixture(scope="session")
def postgres_server(outside):
    with servers.postgres() as url:
        yield url


@pytest.fixture
async def postgres_url(postgres_server):
    name = f"test_{uuid.uuid4().hex}"
    connection = await asyncpg.connect(f"{postgres_server}/postgres")
    await connection.execute(f"CREATE DATABASE {name}")
    await connection.close()
    return f"{postgres_server}/{name}"


@pytest.fixture(params=["sqlite", "postgresql"])
def on_each_database(request, settings):
    if request.param == "sqlite":
        return settings
    return settings.model_copy(update={"database_url": SecretStr(request.getfixturevalue("postgres_url"))})


@pytest.fixture(scope="session")
def s3_server(outside, tmp_path_factory):
    with servers.seaweedfs(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def s3_url(s3_server, monkeypatch):
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://tiltyard/{uuid.uuid4().hex}"


@pytest.fixture
def hub(monkeypatch):
    with loopback_hub() as running:
        monkeypatch.setenv("HF_ENDPOINT", running.url)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", os.devnull)
        yield running


@pytest.fixture
async def endpoints():
    async with loopback_endpoints() as running:
        yield running


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tests.support import tiny

    return tiny.save(tmp_path_factory.mktemp("models") / "Tiny Llama")


@pytest.fixture(scope="session")
def tiny_judge(tmp_path_factory):
    from tests.support import tiny

    return tiny.judge(tmp_path_factory.mktemp("judge"))


@pytest.fixture(scope="session")
async def reward_base(end_to_end):
    """The folder of the trainer's default model, from the shared download cache."""
    async with open_any_model(REWARD_BASE, Settings(), asyncio.Queue().put) as folder:
        yield folder
