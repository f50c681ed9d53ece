import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tiltyard_predictor.kernels.matmul import pack_floats, pack_integers


def layer(bits, outputs, inputs, groups=1):
    bias = torch.randn(outputs)
    if bits > 8:
        weight = torch.randn(outputs, inputs).to(torch.bfloat16 if bits == 16 else torch.float32).float()
        return pack_floats(weight, None, bias), weight, bias
    values = torch.randint(-(2 ** (bits - 1)), 2 ** (bits - 1), (outputs, inputs), dtype=torch.int8)
    scales = torch.randn(outputs, groups)
    return pack_integers(values, bits, scales, bias), values * scales.repeat_interleave(inputs // groups, 1), bias


@given(st.sampled_from([4, 8, 16, 32]), st.integers(1, 70), st.integers(1, 200), st.integers(1, 600), st.booleans())
@pytest.mark.slow
def test_a_product_of_any_shape_matches_torch_and_a_row_does_not_depend_on_its_batch(
    bits, rows, outputs, inputs, grouped
):
    torch.manual_seed(0)
    groups = inputs // 64 + 1 if grouped else 1
    if grouped:
        inputs = 64 * groups
    matrix, weight, bias = layer(bits, outputs, inputs, groups)
    x = torch.randn(rows, inputs)
    product = matrix(x)
    exact = x.double() @ weight.double().T + bias
    assert (product - exact).abs().max() < 2e-4 * weight.norm(dim=1).max() + 1e-5
    assert torch.equal(matrix(x[-1:]), product[-1:])
    assert matrix.layout["bits"] == bits or outputs * inputs < 4


@pytest.mark.slow
def test_the_largest_weights_and_activations_do_not_overflow():
    matrix = pack_integers(torch.full((16, 1024), -128, dtype=torch.int8), 8, torch.ones(16, 1), None)
    x = torch.tensor([[-1e6], [0], [1e-36]]).expand(3, 1024)
    assert matrix(x)[:, 0].tolist() == pytest.approx([1024 * 128e6, 0, 0], rel=1e-4, abs=1e-20)


@pytest.mark.slow
def test_a_nan_is_not_rounded_away():
    x = torch.ones(2, 64)
    x[1, 5] = torch.nan
    assert layer(8, 16, 64)[0](x).isnan().all(1).tolist() == [False, True]
