"""Adapters are loaded into a vLLM that is running, and answer as peft does."""

from functools import partial

import peft
import pytest
import torch

from tests.support import architectures, tiny
from tests.support.installation import HELLO, greedy_reply, running
from tests.vllm.test_life_cycle import vllm_processes
from tiltyard_modeling.loader import load_causal_model

CHECKPOINTS = {
    "llama": partial(architectures.dense, kind="llama"),
    # With a tied head, a random model only repeats the prompt's last token.
    "gemma_with_vision": partial(architectures.gemma3_with_vision, tie_word_embeddings=False),
}
TARGETS = r"^(?!.*vision).*\.(%s)_proj"
ADAPTERS = [
    {"r": 16, "target_modules": TARGETS % "q|k|v|o|gate|up|down"},
    {
        "r": 4,
        "target_modules": TARGETS % "v|up|down",
        "alpha_pattern": {"down_proj": 32},
        "rank_pattern": {"v_proj": 8},
    },
]


def likeliest_openings(model, prompt):
    """The three likeliest first tokens. vLLM computes in 16 bits, which can swap near-equal ones."""
    vocabulary = tiny.tokenizer()
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([vocabulary.encode(prompt, add_special_tokens=False)])).logits[0, -1]
    return {vocabulary.decode([token], skip_special_tokens=True).strip() for token in logits[:500].topk(3).indices}


@pytest.mark.parametrize("checkpoint", CHECKPOINTS)
async def test_two_adapters_and_a_variant_are_served_by_one_vllm(on_vllm, tmp_path, checkpoint):
    def original():
        return load_causal_model(base, torch.device("cpu"))

    base = CHECKPOINTS[checkpoint](tmp_path / "model")
    adapters = [
        tiny.adapter(tmp_path / f"adapter-{seed}", base, seed, original(), **options)
        for seed, options in enumerate(ADAPTERS)
    ]
    async with running(on_vllm, stress_requests=1, adapter_cache_gb=0) as yard:
        names = [await yard.submit(base, quantization_profile="none")]
        await yard.settled(names[0])
        processes = vllm_processes()
        names += [await yard.submit(folder, quantization_profile="none") for folder in adapters]
        names.append(await yard.submit(base, quantization_profile="none", generation_params={"temperature": 0.5}))
        records = [await yard.settled(name) for name in names]
        assert len({record["engine"] for record in records}) == 1 and vllm_processes() == processes
        assert [record["adapter"] and record["adapter"]["rank"] for record in records] == [None, 16, 8, None]
        replies = [await greedy_reply(yard, name) for name in names]
        assert len(set(replies)) == 3 and replies[0] == replies[3]

        one_token = {"temperature": 0, "max_output_tokens": 1, "stopping_words": []}
        for name, folder in zip(names[1:3], adapters, strict=True):
            reference = peft.PeftModel.from_pretrained(original(), folder)
            for text in ("Hello there", "What time is it?", "Tell me a story", "No"):
                chat = {"chat_history": [HELLO["chat_history"][0] | {"message": text}], "generation_params": one_token}
                reply = await yard.post(f"/models/{name}/chat", chat)
                assert reply["model_output"] in {"", *likeliest_openings(reference, reply["model_input"])}

        processes[-1].kill()
        for name in names:
            await yard.until_logged(name, "The predictor is serving again")
        assert [await greedy_reply(yard, name) for name in names] == replies
