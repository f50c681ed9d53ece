import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tiltyard_quantizer.quantize.cpu_kernels import FP8, PEAK_LEVELS, Q4, S0, all_finite, quantize_block

DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def run(weights, profile, groups):
    rows, width = weights.shape
    out = np.zeros((rows, width // 2 if profile == Q4 else width), np.uint8)
    scales = np.zeros((rows, groups), np.float32)
    finite = quantize_block(
        weights.view(torch.uint8).numpy().view(np.uint16), DTYPES.index(weights.dtype), profile, out, scales
    )
    return finite, out, scales


@given(
    st.sampled_from(DTYPES),
    st.sampled_from([S0, Q4, FP8]),
    st.sampled_from([1, 3]),
    st.integers(-9, 3),
    st.integers(0, 99),
)
@pytest.mark.slow
def test_a_groups_peak_sets_its_scale_and_weights_round_to_the_nearest_level(dtype, profile, groups, exponent, seed):
    weights = (torch.randn(5, 96, generator=torch.Generator().manual_seed(seed)) * 10.0**exponent).to(dtype)
    weights[0] = 0
    weights[1, :2] = torch.tensor([9.0, -9.0]) * 10.0**exponent
    finite, out, scales = run(weights, profile, groups)
    assert finite
    codes = torch.from_numpy(out)
    scale = torch.from_numpy(scales)[:, :, None]
    assert (scale.to(dtype).float() == scale).all(), "storing a scale must lose nothing"
    least = weights.float().view(5, groups, -1).abs().amax(2, keepdim=True) / PEAK_LEVELS[profile]
    assert (least <= scale.abs()).all() and (scale.abs() <= least * (1 + 2**-7) + 2**-24).all()
    exact = weights.float().view(5, groups, -1) / scale
    if profile == FP8:
        assert torch.allclose(codes.view(torch.float8_e4m3fn).float().view_as(exact), exact, rtol=0.0626, atol=2**-9)
    else:
        levels = torch.stack([codes & 15, codes >> 4], 2).float() - 8 if profile == Q4 else codes.float() - 128
        assert (levels.view_as(exact) - exact.clamp(max=7 if profile == Q4 else 127)).abs().max() <= 0.5001


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf"), 60000.0])
@pytest.mark.slow
def test_nan_and_infinity_are_found(dtype, value):
    weights = torch.ones(3, 64, dtype=dtype)
    weights[2, 63] = value
    copied = all_finite(weights.view(torch.uint8).numpy().view(np.uint16).ravel(), DTYPES.index(dtype))
    assert [copied, run(weights, S0, 1)[0]] == [value == 60000.0] * 2
