"""The least time that this CPU's arithmetic units need for a request: its multiplications, and nothing else."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numba import njit, types
from numba.core import cgutils

from tiltyard_kernels.jit import instruction
from tiltyard_kernels.microkernels import SHORTS, in_order, pair_products
from tiltyard_kernels.simd import FLOATS, INTEGERS, LANES, write_fma, write_splat

SUMS, ROUNDS = 12, 30_000_000


def _loop(whole: bool) -> Any:
    @instruction
    def multiply(_: Any, seed: Any) -> Any:
        def write(_c: Any, builder: Any, _s: Any, values: Any) -> None:
            x = write_splat(builder, values[0])
            sums = [cgutils.alloca_once_value(builder, (INTEGERS if whole else FLOATS)(None)) for _ in range(SUMS)]
            operand = cgutils.alloca_once_value(builder, builder.bitcast(x, SHORTS))
            with cgutils.for_range(builder, cgutils.intp_t(ROUNDS)):
                for total in sums:
                    builder.store(shorts := in_order(builder, builder.load(operand)), operand)  # Never a constant.
                    before = builder.load(total)
                    after = builder.add(before, pair_products(builder, shorts, shorts)) if whole else None
                    builder.store(in_order(builder, after or write_fma(builder, x, x, before)), total)

        return types.void(types.float32), write

    return njit(nogil=True)(lambda seed: multiply(seed))


class Limits:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._loops = _loop(whole=True), _loop(whole=False)
        self.rates()

    def rates(self) -> tuple[float, float]:
        """Multiplications a second, of 16-bit integers and of floats, from registers."""
        seconds = []
        with ThreadPoolExecutor(self._threads) as pool:
            for loop in self._loops:
                started = time.perf_counter()
                list(pool.map(loop, [np.float32(1e-3)] * self._threads))
                seconds.append(time.perf_counter() - started)
        products = self._threads * ROUNDS * SUMS * LANES
        return 2 * products / seconds[0], products / seconds[1]

    def seconds(self, config: dict[str, Any], prompt: int, candidates: int, reply: int) -> float:
        hidden, layers = config["hidden_size"], config["num_hidden_layers"]
        keys = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
        written = candidates * (reply - 1)
        linear = (prompt + written) * layers * hidden * (2 * hidden + 2 * keys + 3 * config["intermediate_size"])
        attention = 2 * hidden * layers * (prompt**2 / 2 + written * (prompt + reply / 2))
        integers, floats = self.rates()
        return float(linear / integers + (attention + (written + 1) * hidden * config["vocab_size"]) / floats)
