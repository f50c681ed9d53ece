import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tiltyard import GenerationParams
from tiltyard_predictor.sampling import distribution, penalized, sample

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
    probabilities, _ = distribution(LOGITS, GenerationParams(**params))
    assert probabilities[0].tolist() == pytest.approx([weight / sum(weights) for weight in weights], abs=1e-6)


def test_penalties_follow_vllms_definitions():
    params = GenerationParams(repetition_penalty=2, frequency_penalty=0.25, presence_penalty=0.5)
    logits = penalized(torch.tensor([[4.0, 4, -4, 4]]), torch.tensor([0]), torch.tensor([[1, 1, 2]]), params)
    assert logits.tolist() == [[2, 2 - 0.5 - 0.5, -8 - 0.25 - 0.5, 4]]


def test_sampled_frequencies_match_the_distribution():
    tokens = sample(LOGITS.flip(1).expand(20_000, 4), GenerationParams(top_k=3), torch.Generator().manual_seed(0))
    assert (tokens.bincount() / 20_000).tolist() == pytest.approx([0, 0.15 / 0.95, 0.3 / 0.95, 0.5 / 0.95], abs=0.012)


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
def test_any_allowed_parameters_give_a_distribution(params):
    logits = penalized(torch.tensor([[3.0, 0, -3, 1]]), torch.tensor([0, 1]), torch.tensor([[2]]), params)
    assert distribution(logits, params)[0].sum().item() == pytest.approx(1)
