"""Quantizes a block of rows on the CPU. One row at a time stays in the first-level cache, and the GIL is released.

Floats are handled as their bits: the largest magnitude is then an integer maximum, which vectorizes, and which is at
least INFINITE exactly when a weight is NaN or infinite. Scales are rounded up to what bfloat16 holds, and are used as
rounded, so storing them loses nothing. `torch_kernels` gives the same bytes.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from tiltyard_quantizer.quantize.kernel_interface import (
    BF16,
    F16,
    FP8,
    INFINITE,
    Q4,
    RANGES,
    SMALLEST_SCALE,
    Bytes,
    Halves,
)

Words = NDArray[np.uint32]
Floats = NDArray[np.float32]

_kernel = njit(nogil=True, cache=True, error_model="numpy")
_inlined = njit(inline="always")


@_kernel
def all_finite(raw: Halves, dtype: int) -> bool:
    """raw: one dimension. A float32's exponent is in its upper half."""
    largest = np.uint16(0)
    if dtype in (BF16, F16):
        for i in range(len(raw)):
            largest = max(largest, np.uint16(raw[i] & 0x7FFF))
    else:
        for i in range(len(raw) // 2):
            largest = max(largest, np.uint16(raw[2 * i + 1] & 0x7FFF))
    return bool(largest < (0x7C00 if dtype == F16 else 0x7F80))


@_inlined
def _widen(raw: Halves, dtype: int, bits: Words, values: Floats) -> None:
    """`bits` and `values` are one buffer."""
    if dtype == BF16:
        for i in range(len(bits)):
            bits[i] = np.uint32(raw[i]) << np.uint32(16)
    elif dtype == F16:
        for i in range(len(bits)):
            half = np.uint32(raw[i])
            bits[i] = (half & 0x8000) << 16 | (half & 0x7FFF) << 13 | (INFINITE if half & 0x7C00 == 0x7C00 else 0)
        for i in range(len(values)):
            values[i] *= np.float32(2.0**112)  # The difference of the two exponents' biases.
    else:
        for i in range(len(bits)):
            bits[i] = np.uint32(raw[2 * i]) | np.uint32(raw[2 * i + 1]) << np.uint32(16)


@_inlined
def _scale(peak: np.uint32, dtype: int, profile: int) -> np.float32:
    """peak: the largest magnitude's bits, with its sign moved to the lowest bit."""
    exact = max(np.uint32(peak >> 1).view(np.float32) / np.float32(RANGES[profile]), np.float32(SMALLEST_SCALE))
    scale = np.uint32((np.float32(exact).view(np.uint32) + 0xFFFF) & 0xFFFF0000).view(np.float32)
    if dtype == F16:
        scale = np.ceil(scale * np.float32(2.0**24)) * np.float32(2.0**-24)
    # Four bits run from -8 to 7. A signed scale maps the peak to -8, so that no level is wasted.
    return np.float32(-scale if profile == Q4 and not peak & 1 else scale)


@_inlined
def _as_e4m3(value: np.float32) -> np.uint8:
    """Rounds to nearest, ties to even. Below 2**-6 the steps are all 2**-9."""
    size = np.float32(min(abs(value), np.float32(448)))
    bits = size.view(np.uint32)
    normal = np.int32((bits + 0x7FFFF + (bits >> 20 & 1) >> 20) - (120 << 3))
    code = normal if size >= np.float32(2.0**-6) else np.int32(np.rint(size * np.float32(512)))
    return np.uint8(code | np.float32(value).view(np.uint32) >> 24 & 0x80)


@_kernel
def quantize_block(raw: Halves, dtype: int, profile: int, out: Bytes, scales: Floats) -> bool:
    """raw: [rows, halves in a row]; out: [rows, bytes in a row]; scales: [rows, groups]. False if not all finite."""
    groups = scales.shape[1]
    width = raw.shape[1] if dtype in (BF16, F16) else raw.shape[1] // 2
    size = width // groups
    row_bits, row_codes = np.empty(width, np.uint32), np.empty(width, np.uint8)
    row_values = row_bits.view(np.float32)
    bits, values, codes = (
        row_bits.reshape(groups, size),
        row_values.reshape(groups, size),
        row_codes.reshape(groups, size),
    )
    offset, top = (np.int32(8), np.int32(15)) if profile == Q4 else (np.int32(128), np.int32(255))
    for row in range(len(raw)):
        _widen(raw[row], dtype, row_bits, row_values)
        for group in range(groups):
            peak = np.uint32(0)
            for i in range(size):
                peak = max(peak, np.uint32(bits[group, i] << 1 | bits[group, i] >> 31))
            if peak >> 1 >= INFINITE:
                return False
            scales[row, group] = _scale(peak, dtype, profile)
            inverse = np.float32(1) / scales[row, group]
            if profile == FP8:
                for i in range(size):
                    codes[group, i] = _as_e4m3(values[group, i] * inverse)
            else:
                for i in range(size):
                    codes[group, i] = min(np.int32(np.int32(np.rint(values[group, i] * inverse)) + offset), top)
        if profile == Q4:
            for i in range(width // 2):
                out[row, i] = row_codes[2 * i] | row_codes[2 * i + 1] << 4  # The first value in the lowest bits.
        else:
            for i in range(width):
                out[row, i] = row_codes[i]
    return True
