"""A real model on a real vLLM, from a submission's event to its teardown."""

import openai
import psutil

from tests.support import tiny
from tests.support.commands import is_alive
from tests.support.installation import HELLO, running
from tests.support.waiting import eventually
from tiltyard import ModelSubmission
from tiltyard.events import SubmissionRequested
from tiltyard_process.settings import Settings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "Count from one to five.", "Name a fruit.", "Who wrote Hamlet?"]
GREEDY = {"temperature": 0, "best_of": 1, "max_output_tokens": 12}


def vllm_processes():
    """The API server, and then the engine's own processes."""
    for child in psutil.Process().children(recursive=True):
        if is_alive(child) and "serve" in child.cmdline() and "tiltyard_process.lifeline" not in child.cmdline():
            return [child, *child.children(recursive=True)]
    return []


async def greedy_replies(yard, name):
    chats = [{"chat_history": [{"sender": "user", "message": text}], "generation_params": GREEDY} for text in QUESTIONS]
    return [(await yard.post(f"/models/{name}/chat", chat))["model_output"] for chat in chats]


async def test_a_model_is_served_scored_restarted_and_removed(on_vllm, tmp_path):
    real = {"cache_dir": Settings().cache_dir, "teardown_after": 0, "stress_requests": 2}
    parameters = {"best_of": 8, "max_output_tokens": 16}
    submission = ModelSubmission(model_repo=MODEL, quantization_profile="none", generation_params=parameters)
    async with running(on_vllm, **real, ff_samples=4) as yard:
        await yard.bus.emit(SubmissionRequested(request_id="on-vllm", submission=submission))
        [accepted] = await yard.until_events("submission.accepted")
        name = accepted["submission_id"]
        await yard.until_logged(name, "It runs on a completions server (vllm)")
        await yard.settled(name)

        best_of_8 = await yard.post(f"/models/{name}/chat", HELLO)
        assert best_of_8["model_output"] and best_of_8["usage"]["completion_tokens"] > 16
        from_vllm = await greedy_replies(yard, name)
        async with openai.AsyncOpenAI(base_url=f"{yard.connection.url}/v1", api_key=yard.connection.api_key) as client:
            messages = [{"role": "user", "content": QUESTIONS[0]}]
            stream = await client.chat.completions.create(
                model=name, messages=messages, stream=True, temperature=0, max_tokens=GREEDY["max_output_tokens"]
            )
            pieces = [text async for chunk in stream if (text := chunk.choices[0].delta.content)]
        assert len(pieces) > 1 and "".join(pieces) == from_vllm[0] and "Paris" in from_vllm[0]
        scored = await yard.until(name, lambda record: record["family_friendly_samples"] == 4)
        assert scored["family_friendly_score"] > 0

        killed = vllm_processes()
        killed[-1].kill()
        await yard.until_logged(name, "The predictor is serving again")
        assert await greedy_replies(yard, name) == from_vllm and not any(map(is_alive, killed))

        restarted = vllm_processes()
        await yard.act(name, "deactivate")
        await yard.until_logged(name, "Removed the service")
        await eventually(lambda: not any(map(is_alive, restarted)))

    async with running(on_vllm, **real, engine="torch") as yard:
        await yard.act(name, "redeploy")
        await yard.settled(name)
        assert await greedy_replies(yard, name) == from_vllm


async def test_a_failure_to_load_puts_vllms_own_reason_in_the_log(on_vllm, tmp_path):
    """transformers takes any activation in a Llama, and vLLM does not."""
    folder = tiny.save(tmp_path / "model", tiny.model(hidden_act="gelu", head_dim=64).bfloat16())
    async with running(on_vllm, crash_limit=1) as yard:
        name = await yard.submit(folder, quantization_profile="none")
        reason = (await yard.settled(name, "failed"))["status_reason"].splitlines()[0]
    assert "exited with status 1 before it was ready (ValueError: Unsupported activation: gelu" in reason
