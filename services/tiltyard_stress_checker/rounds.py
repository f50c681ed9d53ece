"""A stress round's figures, and the gate."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tiltyard.events import StressRound
from tiltyard_clients.gateway import ChatResult
from tiltyard_settings import Settings

PERCENTILES = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)
GATE = 70


@dataclass(frozen=True)
class Limits:
    timeout: float
    p70: float

    @classmethod
    def of(cls, settings: Settings, device: str) -> Self:
        timeout, p70 = (20.0, 3.5) if device == "cuda" else (120.0, 60.0)
        return cls(settings.stress_timeout or timeout, settings.stress_p70_limit or p70)


def _failure(answer: ChatResult) -> str | None:
    if answer.failure or answer.text.strip():
        return answer.failure
    return "the reply was empty (check stopping_words and the formatter)"


def summarize(answers: Sequence[ChatResult]) -> StressRound:
    """A failed request counts with the time that it took."""
    seconds = [answer.seconds for answer in answers]
    return StressRound(
        requests=len(answers),
        failed_requests=sum(_failure(answer) is not None for answer in answers),
        mean=float(np.mean(seconds)),
        percentiles=dict(zip(PERCENTILES, np.percentile(seconds, PERCENTILES).tolist(), strict=True)),
    )


def objection(answers: Sequence[ChatResult], limits: Limits) -> str | None:
    """Why the round does not pass, or None if it does."""
    failed: dict[str, list[str]] = defaultdict(list)
    for number, answer in enumerate(answers, 1):
        if failure := _failure(answer):
            failed[failure.rstrip(".")].append(str(number))
    if failed:
        kinds = [f"request{'s' * (len(which) > 1)} {', '.join(which)}: {how}" for how, which in failed.items()]
        return f"{sum(map(len, failed.values()))} of {len(answers)} requests failed; {'; '.join(kinds)}"
    if (p70 := summarize(answers).percentiles[GATE]) > limits.p70:
        return f"the 70th percentile of latency is {p70:.2f} s, over the limit of {limits.p70:g} s"
    return None


def describe(figures: StressRound) -> str:
    percentiles = ", ".join(f"p{rank} {seconds:.2f}" for rank, seconds in figures.percentiles.items())
    counts = f"{figures.requests} requests, {figures.failed_requests} failed"
    return f"{counts}. Seconds: mean {figures.mean:.2f}, {percentiles}."
