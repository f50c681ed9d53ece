"""The least time that this CPU's arithmetic units need for a request: its multiplications, and nothing else."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numba import njit, types
from numba.core import cgutils

from tiltyard_predictor.kernels.jit import intrinsic
from tiltyard_predictor.kernels.microkernels import INT16_VECTOR, emit_in_order, emit_pair_products
from tiltyard_predictor.kernels.simd import FLOAT_VECTOR, INT32_VECTOR, LANES, emit_fma, emit_splat

ACCUMULATORS = 12
ITERATIONS = 30_000_000


def _compile_multiply_loop(*, integers: bool) -> Any:
    """Builds a loop that only multiplies and adds, in registers: 16-bit integers, or else floats."""
    sum_type = INT32_VECTOR if integers else FLOAT_VECTOR

    @intrinsic(types.void)
    def multiply(builder: Any, seed: Any) -> None:
        x = emit_splat(builder, seed)
        accumulators = [cgutils.alloca_once_value(builder, sum_type(None)) for _ in range(ACCUMULATORS)]
        operand = cgutils.alloca_once_value(builder, builder.bitcast(x, INT16_VECTOR))
        with cgutils.for_range(builder, cgutils.intp_t(ITERATIONS)):
            for accumulator in accumulators:
                x_int16 = emit_in_order(builder, builder.load(operand))  # So that it is never a constant.
                builder.store(x_int16, operand)
                total = builder.load(accumulator)
                if integers:
                    total = builder.add(total, emit_pair_products(builder, x_int16, x_int16))
                else:
                    total = emit_fma(builder, x, x, total)
                builder.store(emit_in_order(builder, total), accumulator)

    return njit(nogil=True)(lambda seed: multiply(seed))


class ArithmeticLimit:
    """Measures this CPU's peak rates of multiplication anew for each estimate, since its speed drifts."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._loops = _compile_multiply_loop(integers=True), _compile_multiply_loop(integers=False)
        self.rates()  # The first call compiles the loops.

    def rates(self) -> tuple[float, float]:
        """Measures multiplications a second, of 16-bit integers and of floats, from registers."""
        seconds = []
        with ThreadPoolExecutor(self._threads) as pool:
            for loop in self._loops:
                started = time.perf_counter()
                list(pool.map(loop, [np.float32(1e-3)] * self._threads))
                seconds.append(time.perf_counter() - started)
        integer_seconds, float_seconds = seconds
        products = self._threads * ITERATIONS * ACCUMULATORS * LANES
        return 2 * products / integer_seconds, products / float_seconds

    def seconds(self, config: dict[str, Any], prompt_tokens: int, candidates: int, reply_tokens: int) -> float:
        """Estimates a request's least time. All of it counts at the rate of 16-bit integers, the faster one."""
        hidden = config["hidden_size"]
        layers = config["num_hidden_layers"]
        kv_size = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
        decoded = candidates * (reply_tokens - 1)
        layer_weights = hidden * (2 * hidden + 2 * kv_size + 3 * config["intermediate_size"])
        linear = (prompt_tokens + decoded) * layers * layer_weights
        attention = 2 * hidden * layers * (prompt_tokens**2 / 2 + decoded * (prompt_tokens + reply_tokens / 2))
        output_head = (decoded + 1) * hidden * config["vocab_size"]
        return float((linear + attention + output_head) / max(self.rates()))
