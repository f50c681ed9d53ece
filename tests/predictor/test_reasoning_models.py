"""Models that follow a script with a thought in it, on both engines."""

from contextlib import AsyncExitStack

import pytest
import torch

from benchmarks.llama_cpp import write_gguf
from tests.support import servers, tiny
from tests.support.generations import CHAT
from tests.support.predictor_models import save_scripted
from tiltyard import Formatter, GenerationParams
from tiltyard_clients.predictor import PredictRequest
from tiltyard_conversations.reasoning import NO_ANSWER
from tiltyard_predictor.attachments import load_stop_conditions
from tiltyard_predictor.engines.remote import open_remote_engine
from tiltyard_predictor.engines.torch.engine import TorchEngine
from tiltyard_predictor.engines.torch.loader import load_runners
from tiltyard_predictor.predictor import Predictor
from tiltyard_process.child import start_child, with_lifeline

THOUGHT = ["Greeted", ".\n", "</think>", "\n\n", "Welcome!", "\nMore."]
OPENS_THINK = tiny.CHAT_TEMPLATE.replace("assistant\n{% endif", "assistant\n<think>\n{% endif")
HARMONY = ["<|channel|>", "analysis", "<|message|>", "Greeted", "<|end|>"]
HARMONY += ["<|start|>assistant<|channel|>final<|message|>Welcome!"]
CASES = {
    "the template opens the thought": (OPENS_THINK, THOUGHT, None),
    "the model opens it": (tiny.CHAT_TEMPLATE, ["<think>", *THOUGHT], None),
    "a formatter opens it": (None, THOUGHT, Formatter(response_template="<think>")),
    "harmony": (tiny.CHAT_TEMPLATE.replace("assistant\n{% endif", "assistant{% endif"), HARMONY, None),
}


async def predictor_on(engine_name, folder, stack):
    conditions = load_stop_conditions(folder)
    if engine_name == "torch":
        return Predictor(conditions, TorchEngine(load_runners(folder, torch.device("cpu")), 512, 10**6))
    [port] = servers.free_ports(1)
    command = [*servers.llama_server(write_gguf(folder, folder / "model.gguf", q8_0=False)), "--port", str(port)]
    await stack.enter_async_context(start_child(with_lifeline(command), environment={"LLAMA_API_KEY": "key"}))
    remote = open_remote_engine(f"http://127.0.0.1:{port}/v1", "key", folder, conditions)
    return Predictor(conditions, await stack.enter_async_context(remote))


@pytest.mark.parametrize("engine_name", ["torch", pytest.param("llama.cpp", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", CASES)
async def test_a_reply_is_the_answer_alone_up_to_its_own_first_stop_word(tmp_path, case, engine_name):
    template, script, formatter = CASES[case]
    async with AsyncExitStack() as stack:
        predictor = await predictor_on(engine_name, save_scripted(tmp_path, template, script), stack)
        for best_of in (1, 2):
            pieces = []
            params = GenerationParams(best_of=best_of)
            request = PredictRequest(conversation=CHAT, generation_params=params, formatter=formatter)
            reply = await predictor.predict(request, pieces.append)
            assert (reply.model_output, "".join(pieces), reply.notices) == ("Welcome!", "Welcome!", [])


async def test_a_thought_that_uses_up_the_limit_is_named_and_not_shown(tmp_path):
    predictor = await predictor_on("torch", save_scripted(tmp_path, None, ["<think>", *THOUGHT]), None)
    request = PredictRequest(conversation=CHAT, generation_params=GenerationParams(max_output_tokens=3))
    reply = await predictor.predict(request)
    assert (reply.model_output, reply.finish_reason, reply.notices) == ("", "length", [NO_ANSWER["length"]])


@pytest.mark.parametrize("engine_name", ["torch", pytest.param("llama.cpp", marks=pytest.mark.slow)])
async def test_a_thought_with_no_opening_tag_is_never_shown_and_no_stop_word_ends_it(tmp_path, engine_name):
    async def ask(**params):
        pieces = []
        params = GenerationParams(best_of=1, **params)
        request = PredictRequest(conversation=CHAT, generation_params=params, unopened_thoughts=True)
        reply = await predictor.predict(request, pieces.append)
        assert "".join(pieces) == reply.model_output
        return reply.model_output, reply.finish_reason

    async with AsyncExitStack() as stack:
        predictor = await predictor_on(engine_name, save_scripted(tmp_path, tiny.CHAT_TEMPLATE, THOUGHT), stack)
        assert await ask() == ("Welcome!", "stop")
        assert await ask(max_output_tokens=2) == ("", "length")


@pytest.mark.parametrize(("thought", "answer"), [("Use a ` mark", "Welcome!"), ("Greeted", " yes, welcome")])
async def test_the_first_closer_ends_such_a_models_thought_whatever_is_around_it(tmp_path, thought, answer):
    folder = save_scripted(tmp_path, tiny.CHAT_TEMPLATE, [thought, "</think>", answer])
    pieces = []
    request = PredictRequest(conversation=CHAT, generation_params=GenerationParams(best_of=1), unopened_thoughts=True)
    reply = await (await predictor_on("torch", folder, None)).predict(request, pieces.append)
    assert reply.model_output == "".join(pieces) == answer.strip()


TURN_ENDS = {
    "a control token": (tiny.CHAT_TEMPLATE, ["<|end|>"], None),
    "an added token": (tiny.CHAT_TEMPLATE.replace("<|end|>", "<|done|>"), ["<|done|>"], None),
    "plain text": (tiny.CHAT_TEMPLATE.replace("<|end|>", "\n### End."), ["\n##", "# End. "], None),
    "the next speaker": (None, ["\nUs", "er: Hm"], None),
    "the same speaker": (None, ["\nBo", "t: Hm"], None),
    "a formatter's speaker": (None, ["\nQ", ": Hm"], Formatter(user_template="Q: {message}\n")),
}


@pytest.mark.parametrize("engine_name", ["torch", pytest.param("llama.cpp", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", TURN_ENDS)
async def test_a_reply_ends_where_only_the_prompts_format_says_that_a_turn_does(tmp_path, case, engine_name):
    template, turn_end, formatter = TURN_ENDS[case]
    folder = save_scripted(tmp_path, template, ["Welcome!", "\nCome in.", *turn_end, " And on it goes."])
    (folder / "generation_config.json").unlink()
    params = GenerationParams(best_of=1, stopping_words=[])
    request = PredictRequest(
        conversation=CHAT, generation_params=params, formatter=formatter, stops_at_next_speaker=True
    )
    pieces = []
    async with AsyncExitStack() as stack:
        reply = await (await predictor_on(engine_name, folder, stack)).predict(request, pieces.append)
    assert (reply.model_output, "".join(pieces), reply.finish_reason) == ("Welcome!\nCome in.",) * 2 + ("stop",)
