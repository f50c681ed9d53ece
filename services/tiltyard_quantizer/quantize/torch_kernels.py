"""Quantizes a block of rows with torch, for a GPU. It gives the same bytes as `cpu_kernels`, which has the rules."""

import numpy as np
import torch
from numpy.typing import NDArray

from tiltyard_quantizer.quantize.kernel_interface import (
    E4M3_MAX,
    F16,
    FP8,
    MIN_SCALE,
    PEAK_LEVELS,
    Q4,
    UInt8Array,
    UInt16Array,
)

_TORCH_DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def quantize_block(
    device: torch.device, raw: UInt16Array, dtype: int, profile: int, out: UInt8Array, scales: NDArray[np.float32]
) -> bool:
    weights = torch.from_numpy(raw.view(np.uint8)).to(device).view(_TORCH_DTYPES[dtype]).float().view(*scales.shape, -1)
    if not weights.isfinite().all():
        return False
    peak = weights.abs().amax(2, keepdim=True)  # [rows, groups, 1]
    # By a tensor, since CUDA would multiply by a plain number's inverse, which rounds differently.
    exact = (peak / torch.tensor(PEAK_LEVELS[profile], device=device)).clamp(min=MIN_SCALE)
    scale = ((exact.view(torch.int32) + 0xFFFF) & ~0xFFFF).view(torch.float32)
    if dtype == F16:
        scale = (scale * 2.0**24).ceil() * 2.0**-24
    if profile == Q4:
        peak_is_negative = ((weights.abs() == peak) & weights.signbit()).any(2, keepdim=True)
        scale = torch.where(peak_is_negative, scale, -scale)
    levels = (weights * scale.reciprocal()).flatten(1)
    if profile == FP8:
        codes = levels.clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn).view(torch.uint8)
    elif profile == Q4:
        nibbles = (levels.round() + 8).clamp(max=15).to(torch.uint8)
        codes = nibbles[:, 0::2] | nibbles[:, 1::2] << 4
    else:
        codes = (levels.round() + 128).clamp(max=255).to(torch.uint8)
    out[:] = codes.cpu().numpy()
    scales[:] = scale[:, :, 0].cpu().numpy()
    return True
