import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tiltyard import GenerationParams
from tiltyard.errors import PermanentError
from tiltyard_predictor.engines.torch.sampler import apply_penalties, distribution, sample_tokens, uniform_draws

LOGITS = torch.tensor([[0.5, 0.3, 0.15, 0.05]]).log()


@pytest.mark.parametrize(
    ("params", "weights"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"temperature": 0}, [1]),
        ({"temperature": 2}, [math.sqrt(p) for p in (0.5, 0.3, 0.15, 0.05)]),
        ({"top_k": 2}, [0.5, 0.3]),
        ({"top_p": 0.7}, [0.5, 0.3, 0, 0]),
        ({"min_p": 0.2}, [0.5, 0.3, 0.15, 0]),
        ({"min_p": 0.2, "temperature": 0.5}, [0.25, 0.09, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [1, 0]),
    ],
)
def test_each_parameter_shapes_the_distribution_in_vllms_order(params, weights):
    params = GenerationParams(**params)
    probabilities = distribution(LOGITS[:, : 1 if params.greedy else params.top_k].numpy(), params)
    assert probabilities[0].tolist() == pytest.approx([weight / sum(weights) for weight in weights], abs=1e-6)


def test_penalties_follow_vllms_definitions():
    params = GenerationParams(repetition_penalty=2, frequency_penalty=0.25, presence_penalty=0.5)
    logits = apply_penalties(torch.tensor([[4.0, 4, -4, 4]]), [0], [[1, 1, 2]], params)
    assert logits.tolist() == [[2, 2 - 0.5 - 0.5, -8 - 0.25 - 0.5, 4]]


@pytest.mark.parametrize("top_k", [3, 1000])
@pytest.mark.slow
def test_sampled_frequencies_match_the_distribution(top_k):
    logits = torch.full((20_000, 400), -99.0)
    params = GenerationParams(top_k=top_k, top_p=0.9)
    logits[:, :4] = LOGITS.flip(1)
    tokens, scores = zip(
        *sample_tokens(logits, 400, [0], [[]] * 20_000, params, uniform_draws(0, 0, 20_000)), strict=True
    )
    shares = (torch.tensor(tokens).bincount() / 20_000).tolist()
    assert shares == pytest.approx([0, 0.15 / 0.95, 0.3 / 0.95, 0.5 / 0.95], abs=0.012)
    assert scores[:50] == pytest.approx([float(logits[0, token]) for token in tokens[:50]], abs=1e-5)


def test_a_nan_is_the_models_fault():
    with pytest.raises(PermanentError, match="not a number"):
        sample_tokens(
            torch.tensor([[0.0] * 20 + [torch.nan] + [1] * 20]),
            41,
            [0],
            [[]],
            GenerationParams(),
            uniform_draws(0, 0, 1),
        )


@given(
    st.builds(
        GenerationParams,
        temperature=st.floats(0, 1e300),
        top_p=st.floats(0, 1, exclude_min=True),
        min_p=st.floats(0, 1),
        top_k=st.integers(1, 10**30),
        repetition_penalty=st.floats(0, 1e300, exclude_min=True),
    )
)
def test_any_allowed_parameters_give_a_token_and_its_own_log_probability(params):
    [(token, score)] = sample_tokens(torch.tensor([[3.0, 0, -3, 1]]), 4, [0, 1], [[2]], params, uniform_draws(0, 0, 1))
    assert score == pytest.approx(torch.tensor([3.0, 0, -3, 1]).log_softmax(0)[token].item(), abs=1e-5)
