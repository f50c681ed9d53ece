import httpx
import torch
from tokenizers import Regex, decoders

from tests.support import tiny
from tests.support.generations import engine_on, prediction
from tiltyard_modeling.tokenization import PromptEncoder
from tiltyard_predictor.app import create_app
from tiltyard_predictor.engines.torch.loader import load_runners
from tiltyard_predictor.predictor import Predictor
from tiltyard_predictor.stop_words import StopConditions


async def test_a_pattern_that_backtracks_too_far_fails_its_request_and_not_the_engine(tiny_model):
    tokenizer = tiny.tokenizer(chat_template=None)
    lengthen = decoders.Replace(Regex(".+"), "a" * 40)
    backtrack = decoders.Replace(Regex("(a+)+b"), "")
    tokenizer.backend_tokenizer.decoder = decoders.Sequence([lengthen, backtrack])
    engine = engine_on(load_runners(tiny_model, torch.device("cpu"), kernels=False))
    predictor = Predictor(StopConditions(PromptEncoder(tokenizer), []), engine)
    transport = httpx.ASGITransport(create_app(predictor, "key", 8))
    headers = {"Authorization": "Bearer key"}
    async with httpx.AsyncClient(transport=transport, base_url="http://predictor", headers=headers) as http:
        failure = await http.post("/predict", json=prediction().model_dump())
        assert failure.status_code == 500
        assert "tokenizer gave up on a text" in failure.json()["detail"]
        tokenizer.backend_tokenizer.decoder = decoders.ByteLevel()
        assert (await http.post("/predict", json=prediction().model_dump())).status_code == 200
