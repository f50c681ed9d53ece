"""Unmerged adapters against peft on the same quantized base, from the form in which the quantizer stores them."""

import asyncio
from contextlib import AsyncExitStack

import peft
import pytest
import torch

from tests.predictor.engines.torch.runners.test_runners import (  # noqa: F401
    CPU,
    FUSED,
    SHARED,
    STOCK,
    largest_error,
    sampled_logits,
    tokens,
)
from tests.support import tiny
from tests.support.generations import engine_on, generation
from tests.support.predictor_models import save_random_model
from tests.support.quantizer import store_adapter
from tiltyard_modeling.loader import load_causal_model
from tiltyard_predictor.engines.torch.loader import load_runners

ADAPTERS = [
    {"r": 16, "target_modules": "all-linear"},
    {"r": 3, "target_modules": r".*\.0\..*(o_proj|dense)", "use_rslora": True, "lora_alpha": 4},
    {
        "r": 40,
        "target_modules": "all-linear",
        "rank_pattern": {"down_proj|dense_4h_to_h": 5},
        "alpha_pattern": {"o_proj|dense": 20},
    },
]
BASES = {"llama": (FUSED, "s0"), "qwen2": (FUSED, "q4"), "phi3": (SHARED, "s0"), "bloom": (STOCK, "none")}
TOLERANCE = 0.02
"""Of the logits' spread. The fused step keeps an adapter in bfloat16, and these adapters change the logits wholly."""


def expanded(folder):
    model = load_causal_model(folder, CPU)
    model.set_attn_implementation("eager")
    return model


async def check_against_peft(quantize, settings, tmp_path, logits, kind, device, tolerance, **options):
    base = save_random_model(tmp_path / "model", kind, torch.float32)
    folder = (await quantize(base, BASES[kind][1])).folder
    runners = load_runners(folder, device, **options)
    engine = engine_on(runners)
    references, adapters = [expanded(folder)], [None]
    async with AsyncExitStack() as stack:
        for seed, config in enumerate(ADAPTERS):
            saved = tiny.adapter(tmp_path / f"adapter-{seed}", base, seed, expanded(base), **config)
            stored = await store_adapter(saved, settings)
            references.append(peft.PeftModel.from_pretrained(expanded(folder), saved))
            adapters.append(await stack.enter_async_context(engine.open_adapter(str(seed), stored)))
        for turn, extra in enumerate([[], tokens(9, 99)]):
            batch = [
                generation(tokens(50 + 30 * seed, seed) + extra, best_of=count, sharing={"adapter": adapter})
                for seed, (adapter, count) in enumerate(zip(adapters, (2, 8, 1, 15), strict=True))
            ]
            await asyncio.gather(*map(engine.generate, batch))
            assert all(bool(done.cached_tokens) == bool(turn and runners.fast) for done in batch)
            on_cpu = {text: [row.cpu() for row in rows] for text, rows in logits.items()}
            for reference, done in zip(references, batch, strict=True):
                assert largest_error(reference, [done], on_cpu) < tolerance
            assert largest_error(references[0], batch[1:2], on_cpu) > 0.5, "the adapter matters"
    return runners


@pytest.mark.parametrize("kind", BASES)
async def test_mixed_ranks_and_targets_in_one_batch_match_peft(quantize, settings, tmp_path, sampled_logits, kind):  # noqa: F811
    runners = await check_against_peft(quantize, settings, tmp_path, sampled_logits, kind, CPU, TOLERANCE)
    assert BASES[kind][0] in runners.describe()


async def test_the_gpus_code_applies_adapters(quantize, settings, tmp_path, sampled_logits):  # noqa: F811
    has_gpu = torch.cuda.is_available()
    device, tolerance = (torch.device("cuda"), 0.35) if has_gpu else (CPU, 2e-3)
    await check_against_peft(quantize, settings, tmp_path, sampled_logits, "llama", device, tolerance, kernels=False)


async def test_a_cached_prefix_serves_neither_another_owner_nor_another_adapter(settings, tiny_model, tmp_path):
    engine = engine_on(load_runners(tiny_model, CPU))
    stored = await store_adapter(tiny.adapter(tmp_path / "adapter", tiny_model), settings)
    async with engine.open_adapter("a", stored) as adapter:
        scopes = [{"cache_scope": "ann"}, {"cache_scope": "bob"}, {"cache_scope": "ann", "adapter": adapter}]
        cached = []
        for sharing in scopes * 2:
            await engine.generate(done := generation(tokens(40, 1), sharing=sharing))
            cached.append(done.cached_tokens)
    assert cached == [0, 0, 0, 39, 39, 39]
