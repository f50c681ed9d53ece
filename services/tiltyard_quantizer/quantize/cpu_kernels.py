"""Quantizes a block of rows on the CPU. One row at a time stays in the first-level cache, and the GIL is released.

Floats are handled as their bits: the largest magnitude is then an integer maximum, which vectorizes, and which is at
least INFINITY_BITS exactly when a weight is NaN or infinite. Scales are rounded up to what bfloat16 holds, and are used
as rounded, so storing them loses nothing.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

BF16, F16, F32 = range(3)
DTYPE_CODES = {"BF16": BF16, "F16": F16, "F32": F32}

S0, Q4, FP8 = range(3)
PROFILE_CODES = {"s0": S0, "q4": Q4, "fp8": FP8}

E4M3_MAX = 448.0
PEAK_LEVELS = (127.0, 8.0, E4M3_MAX)
"""For each profile's code, this is the level that a group's largest magnitude is given."""

INFINITY_BITS = 0x7F800000
"""These are the bits of float32's infinity. A NaN's magnitude has larger ones."""
MIN_SCALE = 2.0**-100
"""A group of zeros gets this scale, so that its inverse stays finite."""

UInt16Array = NDArray[np.uint16]
UInt8Array = NDArray[np.uint8]
UInt32Array = NDArray[np.uint32]
Float32Array = NDArray[np.float32]

_MAGNITUDE_MASK = 0x7FFF
"""It clears the sign of a 16-bit float."""
_F16_INFINITY_BITS = 0x7C00
_BF16_INFINITY_BITS = 0x7F80

_kernel = njit(nogil=True, cache=True, error_model="numpy")
_inlined = njit(inline="always")


@_kernel
def all_finite(raw: UInt16Array, dtype: int) -> bool:
    """Check a flat array of floats for NaN and infinity. A float32's exponent is in its upper half."""
    largest = np.uint16(0)
    if dtype in (BF16, F16):
        for i in range(len(raw)):
            largest = max(largest, np.uint16(raw[i] & _MAGNITUDE_MASK))
    else:
        for i in range(len(raw) // 2):
            largest = max(largest, np.uint16(raw[2 * i + 1] & _MAGNITUDE_MASK))
    return bool(largest < (_F16_INFINITY_BITS if dtype == F16 else _BF16_INFINITY_BITS))


@_inlined
def _to_float32(raw: UInt16Array, dtype: int, bits: UInt32Array, values: Float32Array) -> None:
    """Convert one row to float32. `bits` and `values` are two views of the buffer that it fills."""
    if dtype == BF16:
        for i in range(len(bits)):
            bits[i] = np.uint32(raw[i]) << np.uint32(16)
    elif dtype == F16:
        for i in range(len(bits)):
            half = np.uint32(raw[i])
            sign = (half & 0x8000) << 16
            magnitude = (half & _MAGNITUDE_MASK) << 13
            infinity = INFINITY_BITS if half & _F16_INFINITY_BITS == _F16_INFINITY_BITS else 0
            bits[i] = sign | magnitude | infinity
        for i in range(len(values)):
            values[i] *= np.float32(2.0**112)  # The difference of the two exponents' biases.
    else:
        for i in range(len(bits)):
            bits[i] = np.uint32(raw[2 * i]) | np.uint32(raw[2 * i + 1]) << np.uint32(16)


@_inlined
def _group_scale(peak: np.uint32, dtype: int, profile: int) -> np.float32:
    """Choose a group's scale. `peak` is the bits of its largest magnitude, with the sign moved to the lowest bit."""
    magnitude = np.uint32(peak >> 1).view(np.float32)
    exact = max(magnitude / np.float32(PEAK_LEVELS[profile]), np.float32(MIN_SCALE))
    scale = np.uint32((np.float32(exact).view(np.uint32) + 0xFFFF) & 0xFFFF0000).view(np.float32)
    if dtype == F16:  # Its smallest step is 2**-24.
        scale = np.ceil(scale * np.float32(2.0**24)) * np.float32(2.0**-24)
    # Four bits run from -8 to 7. A signed scale maps the peak to -8, so that no level is wasted.
    peak_is_positive = not peak & 1
    return np.float32(-scale if profile == Q4 and peak_is_positive else scale)


@_inlined
def _to_e4m3(value: np.float32) -> np.uint8:
    """Round to the nearest 8-bit float, ties to even. Below 2**-6 the steps are all 2**-9."""
    magnitude = np.float32(min(abs(value), np.float32(E4M3_MAX)))
    bits = magnitude.view(np.uint32)
    rounded = (bits + 0x7FFFF + (bits >> 20 & 1)) >> 20  # It keeps 3 of the mantissa's 23 bits.
    normal = np.int32(rounded - (120 << 3))  # 120 is the difference of the two exponents' biases.
    code = normal if magnitude >= np.float32(2.0**-6) else np.int32(np.rint(magnitude * np.float32(2.0**9)))
    sign = np.float32(value).view(np.uint32) >> 24 & 0x80
    return np.uint8(code | sign)


@_kernel
def quantize_block(raw: UInt16Array, dtype: int, profile: int, out: UInt8Array, scales: Float32Array) -> bool:
    """Quantize `raw` into `out` and `scales`. It returns False if a weight is NaN or infinite.

    raw: [rows, 16-bit words in a row]; out: [rows, bytes in a row]; scales: [rows, groups].
    """
    groups = scales.shape[1]
    width = raw.shape[1] if dtype in (BF16, F16) else raw.shape[1] // 2
    group_size = width // groups
    row_bits = np.empty(width, np.uint32)
    row_codes = np.empty(width, np.uint8)
    row_values = row_bits.view(np.float32)
    bits = row_bits.reshape(groups, group_size)
    values = row_values.reshape(groups, group_size)
    codes = row_codes.reshape(groups, group_size)
    zero_point = np.int32(8 if profile == Q4 else 128)
    max_code = np.int32(15 if profile == Q4 else 255)
    for row in range(len(raw)):
        _to_float32(raw[row], dtype, row_bits, row_values)
        for group in range(groups):
            peak = np.uint32(0)
            for i in range(group_size):
                peak = max(peak, np.uint32(bits[group, i] << 1 | bits[group, i] >> 31))
            if peak >> 1 >= INFINITY_BITS:
                return False
            scales[row, group] = _group_scale(peak, dtype, profile)
            inverse = np.float32(1) / scales[row, group]
            if profile == FP8:
                for i in range(group_size):
                    codes[group, i] = _to_e4m3(values[group, i] * inverse)
            else:
                for i in range(group_size):
                    level = np.int32(np.rint(values[group, i] * inverse))
                    codes[group, i] = min(np.int32(level + zero_point), max_code)
        if profile == Q4:
            for i in range(width // 2):
                out[row, i] = row_codes[2 * i] | row_codes[2 * i + 1] << 4  # The first value in the lowest bits.
        else:
            for i in range(width):
                out[row, i] = row_codes[i]
    return True
