"""Rounding a matrix by its effect on its outputs."""

import pytest
import torch

from tiltyard_quantizer.calibrate.rounding import Layout, round_matrix


def correlated_inputs(tokens, seed):
    mixing = torch.randn(16, 192, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(tokens, 16, generator=generator) @ mixing + torch.randn(tokens, 192, generator=generator)


@pytest.mark.parametrize("transposed", [False, True])
def test_on_unseen_inputs_it_halves_the_error_of_rounding_with_the_same_scales(transposed):
    weights = torch.randn(192, 64, generator=torch.Generator().manual_seed(1))  # [inputs, outputs]
    stored = weights if transposed else weights.T.contiguous()
    seen, unseen = correlated_inputs(2000, seed=2), correlated_inputs(500, seed=3)
    rounded = round_matrix(stored, Layout(32, torch.bfloat16, transposed), seen, seen)
    steps = rounded.scales.repeat_interleave(32, 1)
    nearest = (stored / steps).round().clamp(-8, 7) * steps

    def error(matrix):
        return (unseen @ (weights - (matrix if transposed else matrix.T))).square().mean()

    assert error(rounded.weights()) < error(nearest) / 2
    assert torch.equal(rounded.scales, rounded.scales.bfloat16().float())


def test_it_makes_up_for_an_error_in_its_inputs():
    stored = torch.randn(64, 192, generator=torch.Generator().manual_seed(1))
    original = correlated_inputs(2000, seed=2)
    rounded = round_matrix(stored, Layout(32, torch.float32, False), original * 0.8, original)
    wanted = original @ stored.T
    assert (original * 0.8 @ rounded.weights().T - wanted).norm() < 0.1 * wanted.norm()


@pytest.mark.parametrize("weight", [0.0, 1e-9])
def test_weights_that_float16_cannot_scale_and_silent_inputs_become_zeros(weight):
    silent = torch.zeros(9, 64)
    rounded = round_matrix(torch.full((8, 64), weight), Layout(32, torch.float16, False), silent, silent)
    assert not rounded.weights().any() and rounded.scales.all()
