"""What the two quantizing kernels agree on."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

BF16, F16, F32 = range(3)
DTYPES = {"BF16": BF16, "F16": F16, "F32": F32}

S0, Q4, FP8 = range(3)
PROFILES = {"s0": S0, "q4": Q4, "fp8": FP8}
RANGES = (127.0, 8.0, 448.0)
"""By profile: the level that a group's largest magnitude is given."""

INFINITE = 0x7F800000
SMALLEST_SCALE = 2.0**-100
"""For a group of zeros, whose inverse scale must stay finite."""

Halves = NDArray[np.uint16]
Bytes = NDArray[np.uint8]
Kernel = Callable[[Halves, int, int, Bytes, NDArray[np.float32]], bool]
