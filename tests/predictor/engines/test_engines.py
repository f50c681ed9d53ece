"""One suite for both engines: torch, and the remote one in front of llama.cpp's real server."""

import asyncio
import json
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace

import httpx
import pytest
import torch
from scipy.stats import chisquare

from benchmarks.llama_cpp import write_gguf
from tests.support import servers, tiny
from tests.support.generations import ENCODER, STOPPING, engine_on, generation
from tests.support.waiting import eventually
from tiltyard import Conversation, GenerationParams, Message
from tiltyard.errors import PermanentError
from tiltyard_modeling.loader import load_config
from tiltyard_modeling.reward_model import RewardModel
from tiltyard_modeling.tokenization import PromptEncoder
from tiltyard_predictor.app import create_app
from tiltyard_predictor.candidates import Stopping
from tiltyard_predictor.engines.remote import RemoteEngine, open_remote_engine
from tiltyard_predictor.engines.torch.loader import load_runners
from tiltyard_predictor.predictor import Predictor
from tiltyard_process.child import start_child, with_lifeline
from tiltyard_protocols.predictor import PredictRequest
from tiltyard_service.http_server import listen, serve, url_of
from tiltyard_tasks import cancel_and_wait

CHAT = Conversation(chat_history=[Message(sender="user", message="Hello")])
SCRIPT = "Hi you<|start|>, é𐍈\u2028<s>ok"


def reciting():
    """A model that goes on with SCRIPT from any of its tokens, and says something random after any other."""
    model, script = tiny.model(vocab_size=640, initializer_range=0.03), ENCODER.encode(SCRIPT, add_bos=False)
    assert len(set(script)) == len(script)
    embedding, head = model.model.embed_tokens.weight.data, model.lm_head.weight.data
    embedding.normal_()
    head.normal_(std=0.15)
    embedding[:, :32] = head[:, :32] = 0
    tiny.in_ascii(model)
    for place, (token, following) in enumerate(zip(script, [*script[1:], 1], strict=True)):
        embedding[token] = 0
        embedding[token, place], head[following, place] = 8, 5
    embedding[script[-1], 31] = 2
    head[500:] *= 1.3  # The spare rows would often win.
    return model, script


MODEL, TOKENS = reciting()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("reciting"), MODEL)


@pytest.fixture(scope="module", params=["torch", "llama.cpp"])
async def engine(request, folder):
    if request.param == "torch":
        yield engine_on(load_runners(folder, torch.device("cpu")))
        return
    [port] = servers.free_ports(1)
    command = [*servers.llama_server(write_gguf(folder, folder / "model.gguf", q8_0=False)), "--port", str(port)]
    async with (
        start_child(with_lifeline(command), environment={"LLAMA_API_KEY": "key"}),
        open_remote_engine(f"http://127.0.0.1:{port}/v1", "key", folder, STOPPING) as remote,
    ):
        yield remote


def prediction(seed=1, **params):
    params = {"max_output_tokens": 8, "stopping_words": []} | params
    return PredictRequest(conversation=CHAT, generation_params=GenerationParams(**params), seed=seed)


@pytest.mark.parametrize(
    ("params", "text", "reason"),
    [
        ({}, "Hi you, é𐍈\u2028ok", "stop"),
        ({"stopping_words": ["<|start|>"]}, "Hi you", "stop"),
        ({"stopping_words": ["ux", ", é"]}, "Hi you", "stop"),
        ({"stopping_words": ["a", "b", "c", "d", "f", "i yo"]}, "H", "stop"),
        ({"stopping_words": ["Hi"]}, "", "stop"),
        ({"max_output_tokens": TOKENS.index(ENCODER.encode("𐍈", add_bos=False)[2])}, "Hi you, é", "length"),
    ],
)
async def test_a_reply_ends_where_it_should(engine, params, text, reason):
    """The prompt is the script's first token, so the reply is the rest."""
    params = {"max_output_tokens": 40} | params
    params["stopping_words"] = [word.removeprefix("H") for word in params.get("stopping_words", [])]
    await engine.generate(done := generation([9, TOKENS[0]], temperature=0, best_of=1, **params))
    [candidate] = done.candidates
    assert (candidate.text, candidate.finish_reason) == (text.removeprefix("H"), reason)


async def test_candidates_that_the_limit_cuts_inside_a_character_keep_the_rest(engine):
    limit = TOKENS.index(ENCODER.encode("𐍈", add_bos=False)[2])
    await engine.generate(done := generation([9, TOKENS[0]], best_of=3, top_k=1, max_output_tokens=limit))
    assert [candidate.text for candidate in done.candidates] == ["i you, é"] * 3


async def test_any_declared_end_of_turn_token_ends_a_reply(engine, monkeypatch):
    monkeypatch.setattr(STOPPING, "end_ids", Stopping(ENCODER, [type("Config", (), {"eos_token_id": [3, 2]})]).end_ids)
    await engine.generate(done := generation([TOKENS[0]], temperature=0, best_of=1))
    assert done.candidates[0].text == "i you"


async def test_sampled_frequencies_match_the_exact_distribution(engine):
    prompt, shape = [300, 301, 302], {"temperature": 0.6, "top_k": 12, "top_p": 0.9, "min_p": 0.1}
    logits = MODEL(torch.tensor([prompt])).logits[0, -1].detach().double()
    assert logits.topk(12).indices.max() >= 500, "a spare row should be among the likeliest"
    values, ids = (logits[:500] / 0.6).softmax(0).topk(12)
    values = values[values >= 0.1 * values[0]]
    values = values[(values.cumsum(0) - values) / values.sum() < 0.9]
    exact = Counter()
    for token, chance in zip(ids.tolist(), (values / values.sum()).tolist(), strict=False):
        exact[STOPPING.decode([token]).rstrip("\ufffd").strip()] += chance
    counts = Counter()
    for seed in range(0, 1600, 16):
        await engine.generate(done := generation(prompt, seed, best_of=16, max_output_tokens=1, **shape))
        counts.update(candidate.text for candidate in done.candidates)
    assert set(counts) == set(exact) and 3 < len(exact) < 12
    assert chisquare([counts[text] for text in exact], [1600 * chance for chance in exact.values()]).pvalue > 0.001


async def test_the_repetition_penalty_looks_at_the_prompt_and_the_others_do_not(engine):
    async def reply(**params):
        await engine.generate(
            done := generation([*TOKENS[:3], TOKENS[0]], temperature=0, best_of=1, max_output_tokens=2, **params)
        )
        return done.candidates[0].text

    assert await reply() == await reply(presence_penalty=2, frequency_penalty=2) != await reply(repetition_penalty=1000)


async def test_a_seed_repeats_a_reply_and_one_bad_request_fails_alone(engine):
    predictor = Predictor(STOPPING, engine, None)
    alone = await predictor.predict(prediction())
    requests = prediction(), prediction(seed=200), prediction(max_input_tokens=1)
    same, other, bad = await asyncio.gather(*map(predictor.predict, requests), return_exceptions=True)
    assert alone.model_output == same.model_output != other.model_output
    assert isinstance(bad, PermanentError)
    assert alone.usage.prompt_tokens == len(ENCODER.encode(alone.model_input, add_bos=False))
    assert 8 < alone.usage.completion_tokens <= 64


async def test_one_candidate_streams_as_it_is_written_and_several_after_the_choice(engine):
    for best_of in (1, 4):
        pieces, wanted = [], prediction(best_of=best_of, max_output_tokens=30).model_copy(update={"ignore_eos": True})
        reply = await Predictor(STOPPING, engine, None).predict(wanted, pieces.append)
        assert "".join(pieces) == reply.model_output and (len(pieces) > 3) == (best_of == 1)


@pytest.mark.parametrize("with_reward", [False, True])
async def test_the_best_candidate_with_text_is_chosen(engine, tmp_path, with_reward):
    reward = RewardModel(tiny.classifier(tmp_path), "cpu") if with_reward else None
    await engine.generate(done := generation([300], best_of=16, stopping_words=list(" aeiost"), max_output_tokens=5))
    spoken = [candidate for candidate in done.candidates if candidate.text]
    assert 2 < len(spoken) < 16 and len({candidate.mean_log_probability for candidate in spoken}) > 2
    best = max(spoken, key=lambda c: reward.score(CHAT, [c.text])[0] if reward else c.mean_log_probability)
    assert Predictor(STOPPING, engine, reward).choose(prediction(), done.candidates).text == best.text


@asynccontextmanager
async def served(engine, most_requests):
    with listen("127.0.0.1", 0) as listener:
        serving = asyncio.create_task(
            serve(create_app(Predictor(STOPPING, engine, None), "key", most_requests), listener)
        )
        async with httpx.AsyncClient(
            base_url=url_of(listener), headers={"Authorization": "Bearer key"}, trust_env=False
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
            await lines.aclose()
        assert refused.status_code == 429 and int(refused.headers["Retry-After"]) >= 1
        await eventually(answered)
    assert "1900 tokens was given up by the caller" in capsys.readouterr().out


def test_what_vllm_is_sent(folder):
    engine = RemoteEngine(
        None, {"id": "m", "owned_by": "vllm", "max_model_len": 99}, None, load_config(folder), STOPPING
    )
    words = ["Bot:", "<|end|>", "\n", "You:", "User:", "####"]
    asked = generation([5, 6], 7, stopping_words=words, min_p=0.1, top_k=10**9, repetition_penalty=1.1)
    request = engine.request(asked, 0, 8)
    expected = {"prompt": [5, 6], "n": 8, "seed": 7, "min_p": 0.1, "top_k": 500, "repetition_penalty": 1.1}
    expected |= {"stop": ["\n", "Bot:", "You:", "####"], "stop_token_ids": [1, 3], "skip_special_tokens": False}
    assert {name: request[name] for name in expected} == expected and engine.context_length == 99
    assert list(request["logit_bias"]) == [str(number) for number in range(500, 640)]
    assert engine.request(replace(asked, params=GenerationParams(temperature=1e-9)), 0, 1)["temperature"] == 0


async def test_a_long_history_fits_a_model_with_few_positions(tmp_path):
    engine = engine_on(
        load_runners(tiny.save(tmp_path, tiny.model("gpt2", max_position_embeddings=64)), torch.device("cpu"))
    )
    long = Conversation(chat_history=[Message(sender="user", message="and so on " * 99)])
    predictor = Predictor(Stopping(PromptEncoder(tiny.tokenizer()), []), engine, None)
    assert (
        50 < (await predictor.predict(prediction().model_copy(update={"conversation": long}))).usage.prompt_tokens <= 56
    )
