"""Rounds floats to 16-bit integers that share a scale."""

from typing import Any

import numpy as np

from tiltyard_predictor.kernels.jit import Pointer, routine

MIN_PEAK = 1e-30
_WITHOUT_SIGN = 0x7FFFFFFF


@routine
def peak_of(values: Pointer, count: int) -> Any:
    """The largest magnitude. It is taken as an integer maximum, which vectorizes and keeps a NaN."""
    peak_bits = np.int32(0)
    for i in range(count):
        peak_bits = max(peak_bits, np.int32(np.float32(values[i]).view(np.int32) & _WITHOUT_SIGN))
    peak = np.int32(peak_bits).view(np.float32)
    return np.float32(MIN_PEAK) if peak < np.float32(MIN_PEAK) else peak


@routine
def round_values(values: Pointer, count: int, limit: Any, out: Pointer, stride: int) -> Any:
    """Writes the values as integers of up to `limit`, and returns the scale by which they must be multiplied."""
    peak = peak_of(values, count)
    inverse_scale = limit / peak
    if stride == 1:  # Only this loop vectorizes.
        for i in range(count):
            out[i] = np.int16(np.int32(np.rint(values[i] * inverse_scale)))
    else:
        for i in range(count):
            out[i * stride] = np.int16(np.int32(np.rint(values[i] * inverse_scale)))
    return peak / limit
