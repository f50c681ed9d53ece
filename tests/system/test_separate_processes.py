from contextlib import AsyncExitStack

from tests.support.commands import TILTYARD, environment, in_background
from tests.support.servers import free_ports
from tests.support.waiting import eventually
from tests.support.yard import HELLO, attached, predictors
from tiltyard_artifacts import open_artifacts
from tiltyard_cli.catalogue import SERVICES
from tiltyard_settings.connection import Connection


async def test_each_service_in_its_own_process_on_postgresql_and_s3(
    settings, tmp_path, nats_url, postgres_url, s3_url, tiny_model, tiny_judge
):
    [port] = free_ports(1)
    shared = {"nats_url": nats_url, "database_url": postgres_url, "artifact_url": s3_url, "port": port}
    shared |= {"admin_key": "key", "staging_dir": tmp_path / "staging", "teardown_after": 0}
    shared |= {"ff_samples": 4, "profile_requests": 0, "ff_judge": tiny_judge}
    async with AsyncExitStack() as stack:
        processes = {}
        for name in SERVICES:
            env = environment(home=tmp_path / name, **shared)  # They share no home.
            processes[name] = await stack.enter_async_context(
                in_background(TILTYARD, "run", name, env=env, log=tmp_path / f"{name}.log")
            )
        await eventually(lambda: all("Ready" in (tmp_path / f"{name}.log").read_text() for name in SERVICES))

        async with attached(Connection(url=f"http://127.0.0.1:{port}", api_key="key", nats_url=nats_url)) as yard:
            await yard.settled(name := await yard.submit(tiny_model))
            assert "Hello there" in (await yard.post(f"/models/{name}/chat", HELLO))["model_input"]
            record = await yard.until(name, lambda record: record["family_friendly_samples"] == 4)
            assert len(predictors(processes["deployer"].pid)) == 1
            await yard.act(name, "deactivate")
            assert (await yard.until_logged(name, "Removed the service"))["status"] == "torndown"
            assert predictors(processes["deployer"].pid) == []

    assert [process.returncode for process in processes.values()] == [0] * len(SERVICES)
    assert list(tmp_path.glob("staging/*")) == list(tmp_path.glob("*/serving/*")) == list(tmp_path.glob("*/*.db")) == []
    async with open_artifacts(settings.model_copy(update={"artifact_url": s3_url})) as artifacts:
        assert "config.json" in (await artifacts.manifest(record["artifact"])).files
