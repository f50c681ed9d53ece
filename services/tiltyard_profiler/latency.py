"""The figures of a level of concurrency, and the throughput at the latency target."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tiltyard.events import Latency

TARGET_SECONDS = 3.7
CONCURRENCY_LEVELS = (1, 2, 3, 5, 8, 12, 16, 24, 32)


def summarize(clients: int, seconds: Sequence[float], elapsed: float) -> Latency:
    median, p90 = np.percentile(seconds, [50, 90]).tolist()
    return Latency(
        batch_size=clients,
        throughput=len(seconds) / elapsed,
        latency_mean=float(np.mean(seconds)),
        latency_p50=median,
        latency_p90=p90,
    )


def throughput_at_target(levels: Sequence[Latency]) -> float | None:
    """Interpolates the concurrency at which the mean latency first reaches the target, and divides it by the target.

    Returns None if the target is outside the measured range.
    """
    for low, high in pairwise(levels):
        if low.latency_mean <= TARGET_SECONDS <= high.latency_mean and low.latency_mean < high.latency_mean:
            clients = np.interp(
                TARGET_SECONDS, [low.latency_mean, high.latency_mean], [low.batch_size, high.batch_size]
            )
            return round(float(clients) / TARGET_SECONDS, 2)
    return None


def describe(level: Latency) -> str:
    seconds = f"mean {level.latency_mean:.2f}, p50 {level.latency_p50:.2f}, p90 {level.latency_p90:.2f}"
    return f"{level.batch_size} at once: {level.throughput:.2f} requests a second. Seconds: {seconds}."
