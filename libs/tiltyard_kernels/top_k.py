"""What sampling needs of a row of logits: the likeliest tokens, and the logarithm of the softmax's sum."""

from typing import Any

import numpy as np

from tiltyard_kernels import simd as v
from tiltyard_kernels.jit import Pointer, kernel, routine, start_of
from tiltyard_kernels.simd import LANES, LOG2_E

MOST_RANKED = 256


@routine
def _insert(values: Pointer, ids: Pointer, count: int, value: Any, token: int) -> None:
    if value > values[count - 1]:
        place = count - 1
        while place > 0 and values[place - 1] < value:
            values[place], ids[place] = values[place - 1], ids[place - 1]
            place -= 1
        values[place], ids[place] = value, token


@kernel
def rank(logits: Any, vocabulary: int, values: Any, ids: Any, log_sums: Any) -> None:
    """logits: [rows, at least `vocabulary`]; values and ids: [rows, k], likeliest first. A NaN shows in log_sums."""
    count, whole = values.shape[1], vocabulary - vocabulary % LANES
    for row in range(len(logits)):
        source, best, tokens = (
            start_of(logits) + row * logits.shape[1],
            start_of(values) + row * count,
            start_of(ids) + row * count,
        )
        for place in range(count):
            best[place], tokens[place] = -np.inf, 0
        for first in range(0, vocabulary, LANES):
            if first == whole or v.any_over(v.load(source + first), best[count - 1]):
                for token in range(first, min(first + LANES, vocabulary)):
                    _insert(best, tokens, count, source[token], token)
        sums = v.splat(0.0)
        for first in range(0, whole, LANES):
            sums = v.add(sums, v.exp2(v.multiply(v.subtract(v.load(source + first), best[0]), LOG2_E)))
        total = v.sum_of(sums)
        for token in range(whole, vocabulary):
            total += np.exp(source[token] - best[0])
        log_sums[row] = best[0] + np.log(total)
