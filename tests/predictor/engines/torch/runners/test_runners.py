"""Logits against stock transformers: alone and batched, cold and from the prefix cache."""

import asyncio

import pytest
import torch

from tests.support.generations import engine_on, generation
from tests.support.predictor_models import save_random_model
from tiltyard_modeling.loader import load_causal_model
from tiltyard_predictor.engines.torch import engine as engine_module
from tiltyard_predictor.engines.torch.loader import ModelRunners, load_runners

CPU = torch.device("cpu")
FUSED, SHARED, STOCK = "fused", "compiled kernels", "stock generation"
WINDOW = {"sliding_window": 70}
ARCHITECTURES = {
    "llama": (FUSED, "s0", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 1, "head_dim": 32}),
    "mistral": (FUSED, "q4", WINDOW | {"head_dim": 32, "max_position_embeddings": 1_024_000}),
    "qwen2": (FUSED, "fp8", WINDOW | {"use_sliding_window": True, "max_window_layers": 1}),
    "qwen3": (FUSED, "none", {"head_dim": 24, "num_key_value_heads": 4, "tie_word_embeddings": True}),
    "gemma2": (
        SHARED,
        "s0",
        {"head_dim": 16, "sliding_window": 4, "attn_logit_softcapping": 0.2, "final_logit_softcapping": 3.0},
    ),
    "gemma3_text": (SHARED, "q4", WINDOW | {"head_dim": 16}),
    "phi3": (SHARED, "s0", {}),
    "mixtral": (SHARED, "s0", {"num_local_experts": 2}),
    "gptj": (SHARED, "s0", {"rotary_dim": 8}),
    "gpt2": (SHARED, "s0", {}),
    "gpt_neox": (SHARED, "none", {"hidden_size": 40}),
    "gpt_oss": (STOCK, "none", {"head_dim": 16, "num_local_experts": 2, "num_experts_per_tok": 2}),
    "bloom": (STOCK, "s0", {}),
    "lfm2": (STOCK, "none", {"layer_types": ["conv", "full_attention"]}),
    "mamba": (STOCK, "none", {}),
}


def tokens(count, seed):
    return torch.randint(4, 500, [count], generator=torch.Generator().manual_seed(seed)).tolist()


@pytest.fixture
def sampled_logits(monkeypatch):
    """The logits that were sampled from, by the text so far."""
    rows = {}
    sample = engine_module.sample_tokens

    def spy(logits, vocab_size, prompt, outputs, *rest):
        for row, reply in zip(logits, outputs, strict=True):
            rows.setdefault((*prompt, *reply), []).append(row.float().clone())
        return sample(logits, vocab_size, prompt, outputs, *rest)

    monkeypatch.setattr(engine_module, "sample_tokens", spy)
    monkeypatch.setattr(ModelRunners, "step_tokens", 200)
    return rows


async def converse(engine):
    """One alone, then together: its next turn, itself again, and two new ones. Candidates end at different times."""
    first = tokens(530, 1)
    stops = {"stopping_words": ["e"], "max_output_tokens": 7}
    alone = generation(first, best_of=5, **stops)
    await engine.generate(alone)
    batch = [generation(first + tokens(9, 2), best_of=2, **stops), generation(first, best_of=5, **stops)]
    batch += [generation(tokens(1, 3), best_of=16, **stops), generation(tokens(66, 4), best_of=1, **stops)]
    await asyncio.gather(*map(engine.generate, batch))
    return [alone, *batch]


@torch.no_grad()
def largest_error(reference, generations, sampled_logits):
    errors = []
    for done in generations:
        for candidate in done.candidates:
            text = (*done.prompt, *candidate.tokens)
            expected = reference(torch.tensor([text]), use_cache=False).logits[0]
            for end in range(len(done.prompt), len(text)):
                errors += [
                    (row - expected[end - 1]).abs().max() / expected[end - 1].std()
                    for row in sampled_logits[text[:end]]
                ]
    return max(errors)


@pytest.mark.parametrize("kind", ARCHITECTURES)
async def test_logits_match_stock_transformers(quantize, tmp_path, sampled_logits, kind):
    path, profile, config = ARCHITECTURES[kind]
    # transformers expands weights in the type of their scales, so in bfloat16 the reference itself would be 2% off.
    dtype = torch.bfloat16 if profile == "none" else torch.float32
    folder = (await quantize(save_random_model(tmp_path / "model", kind, dtype, **config), profile)).folder
    reference = load_causal_model(folder, CPU)
    reference.set_attn_implementation("eager")
    for kernels in (True, False) if path != STOCK else (True,):
        sampled_logits.clear()
        runners = load_runners(folder, CPU, kernels=kernels)
        assert (path if kernels else "with shared prefixes.") in runners.describe()
        assert bool(runners.fallback_reasons) == (path == STOCK), "a fallback says why"
        generations = await converse(engine_on(runners))
        assert [done.cached_tokens for done in generations[:3]] == ([0, 0, 0] if path == STOCK else [0, 530, 529])
        assert largest_error(reference, generations, sampled_logits) < 2e-3
        if path == FUSED and kernels:
            assert all(torch.equal(rows[0], row) for rows in sampled_logits.values() for row in rows), "to the last bit"


async def test_the_gpus_code_matches_on_whatever_device_there_is_in_16_bits(tmp_path, sampled_logits, monkeypatch):
    monkeypatch.setattr("tiltyard_modeling.loader.compute_dtype", lambda _: torch.bfloat16)
    folder = save_random_model(tmp_path, "mistral", **WINDOW)
    runners = load_runners(folder, torch.device("cuda") if torch.cuda.is_available() else CPU, kernels=False)
    generations = await converse(engine_on(runners))
    on_cpu = {text: [row.cpu() for row in rows] for text, rows in sampled_logits.items()}
    assert runners.fast and largest_error(load_causal_model(folder, CPU).float(), generations, on_cpu) < 0.25
