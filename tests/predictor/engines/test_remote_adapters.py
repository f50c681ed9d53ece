import httpx2
import pytest
from aiohttp import test_utils, web

from tiltyard.errors import PermanentError, TransientError
from tiltyard_predictor.engines.remote_adapters import RemoteAdapter


@pytest.mark.parametrize(
    ("status", "health", "failure"),
    [(500, 200, PermanentError), (404, 200, PermanentError), (500, 503, TransientError), (503, 200, TransientError)],
)
async def test_a_refused_adapter_is_tried_again_only_if_the_server_is_in_trouble(tmp_path, status, health, failure):
    async def load(_):
        return web.json_response({"error": {"message": "LoRA rank 128 is greater than 64"}}, status=status)

    async def report_health(_):
        return web.Response(status=health)

    (tmp_path / "adapter_model.safetensors").touch()
    app = web.Application()
    app.add_routes([web.post("/v1/load_lora_adapter", load), web.get("/health", report_health)])
    async with (
        test_utils.TestServer(app) as server,
        httpx2.AsyncClient(base_url=str(server.make_url("/v1")), trust_env=False) as http,
    ):
        with pytest.raises(failure, match="rank 128"):
            async with RemoteAdapter(http, "adapter", tmp_path):
                pass
