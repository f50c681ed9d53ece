"""One suite for both engines: torch, and the remote one in front of llama.cpp's real server."""

from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from scipy.stats import chisquare

from tests.support.generations import ENCODER, STOP_CONDITIONS, generation
from tests.support.predictor_models import SCRIPT_TOKENS, SCRIPTED_MODEL
from tiltyard_predictor.stop_words import StopConditions


@pytest.mark.parametrize(
    ("params", "text", "reason"),
    [
        ({}, "Hi you, é𐍈\u2028ok", "stop"),
        ({"stopping_words": ["<|start|>"]}, "Hi you", "stop"),
        ({"stopping_words": ["ux", ", é"]}, "Hi you", "stop"),
        ({"stopping_words": ["a", "b", "c", "d", "f", "i yo"]}, "H", "stop"),
        ({"stopping_words": ["Hi"]}, "", "stop"),
        ({"max_output_tokens": SCRIPT_TOKENS.index(ENCODER.encode("𐍈", add_bos=False)[2])}, "Hi you, é", "length"),
    ],
)
async def test_a_reply_ends_where_it_should(engine, params, text, reason):
    """The prompt is the script's first token, so the reply is the rest."""
    params = {"max_output_tokens": 40} | params
    params["stopping_words"] = [word.removeprefix("H") for word in params.get("stopping_words", [])]
    done = generation([9, SCRIPT_TOKENS[0]], temperature=0, best_of=1, **params)
    await engine.generate(done)
    [candidate] = done.candidates
    assert (candidate.text, candidate.finish_reason) == (text.removeprefix("H"), reason)


async def test_candidates_that_the_limit_cuts_inside_a_character_keep_the_rest(engine):
    limit = SCRIPT_TOKENS.index(ENCODER.encode("𐍈", add_bos=False)[2])
    done = generation([9, SCRIPT_TOKENS[0]], best_of=3, top_k=1, max_output_tokens=limit)
    await engine.generate(done)
    assert [candidate.text for candidate in done.candidates] == ["i you, é"] * 3


async def test_any_declared_end_of_turn_token_ends_a_reply(engine, monkeypatch):
    config = SimpleNamespace(eos_token_id=[3, 2])
    monkeypatch.setattr(STOP_CONDITIONS, "eos_ids", StopConditions(ENCODER, [config]).eos_ids)
    done = generation([SCRIPT_TOKENS[0]], temperature=0, best_of=1)
    await engine.generate(done)
    assert done.candidates[0].text == "i you"


@pytest.mark.slow
async def test_sampled_frequencies_match_the_exact_distribution(engine):
    prompt = [300, 301, 302]
    shape = {"temperature": 0.6, "top_k": 12, "top_p": 0.9, "min_p": 0.1}
    logits = SCRIPTED_MODEL(torch.tensor([prompt])).logits[0, -1].detach().double()
    assert logits.topk(12).indices.max() >= 500, "a spare row should be among the likeliest"
    values, ids = (logits[:500] / 0.6).softmax(0).topk(12)
    values = values[values >= 0.1 * values[0]]
    values = values[(values.cumsum(0) - values) / values.sum() < 0.9]
    exact = Counter()
    for token, probability in zip(ids.tolist(), (values / values.sum()).tolist(), strict=False):
        exact[STOP_CONDITIONS.detokenize([token]).rstrip("\ufffd").strip()] += probability
    counts = Counter()
    for seed in range(0, 1600, 16):
        done = generation(prompt, seed, best_of=16, max_output_tokens=1, **shape)
        await engine.generate(done)
        counts.update(candidate.text for candidate in done.candidates)
    assert set(counts) == set(exact) and 3 < len(exact) < 12
    assert (
        chisquare([counts[text] for text in exact], [1600 * probability for probability in exact.values()]).pvalue
        > 0.001
    )


async def test_the_repetition_penalty_looks_at_the_prompt_and_the_others_do_not(engine):
    async def reply(**params):
        done = generation(
            [*SCRIPT_TOKENS[:3], SCRIPT_TOKENS[0]], temperature=0, best_of=1, max_output_tokens=2, **params
        )
        await engine.generate(done)
        return done.candidates[0].text

    assert await reply() == await reply(presence_penalty=2, frequency_penalty=2) != await reply(repetition_penalty=1000)
