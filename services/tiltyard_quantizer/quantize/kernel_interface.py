"""The constants and the signature that the CPU kernel and the torch kernel share."""

from collections.abc import Callable

import numpy as np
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
Kernel = Callable[[UInt16Array, int, int, UInt8Array, NDArray[np.float32]], bool]
"""A kernel takes raw weights and the codes of their dtype and the profile, and fills the values and the scales."""
