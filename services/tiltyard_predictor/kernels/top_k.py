"""What sampling needs of a row of logits: the likeliest tokens, and the row's log-sum-exp."""

from typing import Any

import numpy as np

from tiltyard_predictor.kernels import simd
from tiltyard_predictor.kernels.jit import Pointer, data_pointer, kernel, routine
from tiltyard_predictor.kernels.simd import LANES, LOG2_E

MAX_K = 256


@routine
def _insert(values: Pointer, ids: Pointer, k: int, value: Any, token: int) -> None:
    """Inserts a token into the sorted top k, if it beats the last of them."""
    if value > values[k - 1]:
        index = k - 1
        while index > 0 and values[index - 1] < value:
            values[index] = values[index - 1]
            ids[index] = ids[index - 1]
            index -= 1
        values[index] = value
        ids[index] = token


@kernel
def top_k(logits: Any, vocab_size: int, values: Any, ids: Any, log_sums: Any) -> None:
    """Fills values and ids, [rows, k], likeliest first, and log_sums, [rows]. A NaN shows in log_sums.

    logits: [rows, at least `vocab_size`].
    """
    k = values.shape[1]
    tail_start = vocab_size - vocab_size % LANES  # The tokens from here on do not fill a vector.
    for row in range(len(logits)):
        row_logits = data_pointer(logits) + row * logits.shape[1]
        top_values = data_pointer(values) + row * k
        top_ids = data_pointer(ids) + row * k
        for index in range(k):
            top_values[index] = -np.inf
            top_ids[index] = 0
        for first in range(0, vocab_size, LANES):
            if first == tail_start or simd.any_greater(simd.load(row_logits + first), top_values[k - 1]):
                for token in range(first, min(first + LANES, vocab_size)):
                    _insert(top_values, top_ids, k, row_logits[token], token)

        sums = simd.splat(0.0)
        for first in range(0, tail_start, LANES):
            shifted = simd.subtract(simd.load(row_logits + first), top_values[0])
            sums = simd.add(sums, simd.exp2(simd.multiply(shifted, LOG2_E)))
        total = simd.reduce_sum(sums)
        for token in range(tail_start, vocab_size):
            total += np.exp(row_logits[token] - top_values[0])
        log_sums[row] = top_values[0] + np.log(total)
