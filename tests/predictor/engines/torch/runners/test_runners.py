"""Logits against stock transformers: alone and batched, cold and from the prefix cache."""

import asyncio

import pytest
import torch

from tests.support import tiny
from tests.support.generations import engine_on, generation
from tiltyard_kernels.torch_layers import PackedLinear
from tiltyard_modeling.loader import load_causal_model
from tiltyard_predictor.engines.torch import engine as engine_module
from tiltyard_predictor.engines.torch.loader import Runners, load_runners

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


def save(folder, kind, dtype=torch.bfloat16, **config):
    model = tiny.model(kind, initializer_range=0.1, **config)
    for parameter in (parameter for parameter in model.parameters() if parameter.ndim == 1):
        parameter.data += torch.randn_like(parameter) * 0.1  # Biases start as zeros and gains as ones.
    return tiny.save(folder, model.to(dtype))


def tokens(count, seed):
    return torch.randint(4, 500, [count], generator=torch.Generator().manual_seed(seed)).tolist()


@pytest.fixture
def seen(monkeypatch):
    """The logits that were sampled from, by the text so far."""
    rows, sample = {}, engine_module.next_tokens

    def spy(logits, vocabulary, prompt, said, *rest):
        for row, reply in zip(logits, said, strict=True):
            rows.setdefault((*prompt, *reply), []).append(row.float().clone())
        return sample(logits, vocabulary, prompt, said, *rest)

    monkeypatch.setattr(engine_module, "next_tokens", spy)
    monkeypatch.setattr(Runners, "step_tokens", 200)
    return rows


async def converse(engine):
    """One alone, then together: its next turn, itself again, and two new ones. Candidates end at different times."""
    first, stops = tokens(530, 1), {"stopping_words": ["e"], "max_output_tokens": 7}
    await engine.generate(alone := generation(first, best_of=5, **stops))
    batch = [generation(first + tokens(9, 2), best_of=2, **stops), generation(first, best_of=5, **stops)]
    batch += [generation(tokens(1, 3), best_of=16, **stops), generation(tokens(66, 4), best_of=1, **stops)]
    await asyncio.gather(*map(engine.generate, batch))
    return [alone, *batch]


@torch.no_grad()
def largest_error(reference, generations, seen):
    errors = []
    for done in generations:
        for candidate in done.candidates:
            text = (*done.prompt, *candidate.tokens)
            expected = reference(torch.tensor([text]), use_cache=False).logits[0]
            for end in range(len(done.prompt), len(text)):
                errors += [(row - expected[end - 1]).abs().max() / expected[end - 1].std() for row in seen[text[:end]]]
    return max(errors)


@pytest.mark.parametrize("kind", ARCHITECTURES)
async def test_logits_match_stock_transformers(quantize, tmp_path, seen, kind):
    path, profile, config = ARCHITECTURES[kind]
    # transformers expands weights in the type of their scales, so in bfloat16 the reference itself would be 2% off.
    dtype = torch.bfloat16 if profile == "none" else torch.float32
    folder = (await quantize(save(tmp_path / "model", kind, dtype, **config), profile)).folder
    (reference := load_causal_model(folder, CPU)).set_attn_implementation("eager")
    for kernels in (True, False) if path != STOCK else (True,):
        seen.clear()
        runners = load_runners(folder, CPU, kernels=kernels)
        assert (path if kernels else "with shared prefixes.") in runners.describe()
        assert bool(runners.objections) == (path == STOCK), "a fallback says why"
        generations = await converse(engine_on(runners))
        assert [done.cached_tokens for done in generations[:3]] == ([0, 0, 0] if path == STOCK else [0, 530, 529])
        assert largest_error(reference, generations, seen) < 2e-3
        if path == FUSED and kernels:
            assert all(torch.equal(rows[0], row) for rows in seen.values() for row in rows), "to the last bit"


async def test_the_gpus_code_matches_on_whatever_device_there_is_in_16_bits(tmp_path, seen, monkeypatch):
    monkeypatch.setattr("tiltyard_modeling.loader.compute_dtype", lambda _: torch.bfloat16)
    folder = save(tmp_path, "mistral", **WINDOW)
    runners = load_runners(folder, torch.device("cuda") if torch.cuda.is_available() else CPU, kernels=False)
    generations = await converse(engine_on(runners))
    on_cpu = {text: [row.cpu() for row in rows] for text, rows in seen.items()}
    assert runners.fast and largest_error(load_causal_model(folder, CPU).float(), generations, on_cpu) < 0.25


@pytest.mark.parametrize(("profile", "bits"), [("s0", 8), ("q4", 4)])
async def test_weights_stay_quantized_in_memory(quantize, tmp_path, profile, bits):
    folder = (await quantize(save(tmp_path / "model", "llama", hidden_size=256, intermediate_size=512), profile)).folder
    model = load_runners(folder, CPU).stock._model
    packed = [module for module in model.model.modules() if isinstance(module, PackedLinear)]
    assert sum(m.matrix.words.nbytes for m in packed) < 1.15 * bits / 8 * sum(
        m.in_features * m.out_features for m in packed
    )
    assert len(packed) == 14 and all(parameter.ndim == 1 for parameter in model.parameters())


async def test_quantized_experts_of_a_bfloat16_model_keep_the_fast_path(quantize, tmp_path):
    folder = (await quantize(save(tmp_path / "model", "mixtral", num_local_experts=2), "s0")).folder
    assert SHARED in load_runners(folder, CPU).describe()


def test_a_path_that_is_silently_wrong_is_not_taken(tmp_path, monkeypatch):
    monkeypatch.setattr("tiltyard_predictor.engines.torch.loader.FAMILY", {"granite"})
    described = load_runners(save(tmp_path, "granite", residual_multiplier=0.5), CPU).describe()
    assert SHARED in described and "No fused step: its logits are off by" in described


def test_past_the_reach_of_the_check_stock_generation_takes_over(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4, "original_max_position_embeddings": 64}
    runners = load_runners(save(tmp_path, "llama", rope_parameters=rope), CPU)
    assert (runners.reaching(64), runners.reaching(65)) == (runners.fast, runners.stock)
