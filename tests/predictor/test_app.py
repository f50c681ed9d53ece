import asyncio
import json
from contextlib import asynccontextmanager

import httpx

from tests.support.generations import STOP_CONDITIONS, prediction
from tests.support.waiting import eventually
from tiltyard_predictor.app import create_app
from tiltyard_predictor.predictor import Predictor
from tiltyard_process.tasks import cancel_and_wait
from tiltyard_service.http_server import listen, serve, url_of


@asynccontextmanager
async def served(engine, max_requests):
    with listen("127.0.0.1", 0) as listener:
        serving = asyncio.create_task(
            serve(create_app(Predictor(STOP_CONDITIONS, engine), "key", max_requests), listener)
        )
        async with httpx.AsyncClient(
            timeout=120, base_url=url_of(listener), headers={"Authorization": "Bearer key"}, trust_env=False
        ) as http:
            yield http
        await cancel_and_wait(serving)


async def test_a_full_queue_answers_429_and_a_client_that_hangs_up_frees_its_place(engine, capsys):
    async def answered():
        return (await http.post("/predict", json=prediction().model_dump())).is_success

    endless = prediction(best_of=1, max_output_tokens=1900).model_copy(update={"ignore_eos": True})
    async with served(engine, 1) as http:
        async with http.stream("POST", "/predict/stream", json=endless.model_dump()) as stream:
            lines = stream.aiter_lines()
            assert json.loads(await anext(lines))["text"]
            refused = await http.post("/predict", json=prediction().model_dump())
            # An admitted request is refused for its length, without waiting for the engine.
            neighbours = prediction(max_input_tokens=1).model_copy(update={"submission_id": "neighbour"})
            assert (await http.post("/predict", json=neighbours.model_dump())).status_code == 422
            await lines.aclose()
        assert refused.status_code == 429 and int(refused.headers["Retry-After"]) >= 1
        await eventually(answered)
        # That reply may have had time to end. Nothing comes between this one's first text and the hanging up.
        async with http.stream("POST", "/predict/stream", json=endless.model_dump()) as stream:
            lines = stream.aiter_lines()
            assert json.loads(await anext(lines))["text"]
            await lines.aclose()
        await eventually(answered)
    assert "1900 tokens was given up by the caller" in capsys.readouterr().out
