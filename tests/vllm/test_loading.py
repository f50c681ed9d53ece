"""What a real vLLM loads, what it refuses, and who can reach it."""

import httpx
import pytest

from tests.support import tiny
from tests.support.installation import greedy_reply, predictors, running
from tests.support.waiting import eventually
from tests.vllm.test_life_cycle import vllm_processes
from tiltyard.errors import PermanentError
from tiltyard_bus.protocols.service_registry import open_services
from tiltyard_predictor.engines.remote_adapters import RemoteAdapter
from tiltyard_process.settings import Settings


async def deployed(yard, repo, **fields):
    """vLLM may take minutes to start on a CPU."""

    async def has_settled():
        return (await yard.record(name))["status"] != "pending"

    name = await yard.submit(repo, **fields)
    await eventually(has_settled, timeout=600)
    await yard.settled(name)
    return name


async def test_the_readmes_gpt2_is_served_in_the_default_profile(on_vllm):
    async with running(on_vllm, cache_dir=Settings().cache_dir, stress_requests=1) as yard:
        name = await deployed(yard, "distilbert/distilgpt2")
        await yard.until_logged(name, "It runs on a completions server (vllm)")
        assert await greedy_reply(yard, name)


async def test_it_has_no_port_and_an_invalid_adapter_is_not_tried_again(on_vllm, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 256}  # Its attention takes no smaller heads.
    model = tiny.save(tmp_path / "model", tiny.model(**sizes))
    too_wide = tiny.adapter(tmp_path / "adapter", model, built=tiny.model(**sizes), r=128)
    async with running(on_vllm, stress_requests=1) as yard:
        await deployed(yard, model, quantization_profile="none")
        api_server, *_ = vllm_processes()
        assert [socket for socket in api_server.net_connections("tcp") if socket.status == "LISTEN"] == []

        [service] = (await (await open_services(yard.bus)).read_all()).values()
        [predictor] = predictors()
        options = dict(option.split("=", 1) for option in predictor.cmdline() if option.startswith("--server"))
        async with httpx.AsyncClient(
            base_url=options["--server"],
            headers={"Authorization": f"Bearer {service.token}"},
            transport=httpx.AsyncHTTPTransport(uds=options["--server-socket"]),
            timeout=60,
        ) as http:
            with pytest.raises(PermanentError, match=r"500: .*rank"):
                async with RemoteAdapter(http, "wide", too_wide):
                    pass
