"""Summarizes a stress round, and decides whether it passes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tiltyard.events import StressRound
from tiltyard.records import Record
from tiltyard_clients.gateway import ChatResult
from tiltyard_conversations.reasoning import NO_ANSWER, THOUGHT_SIGNS
from tiltyard_process.settings import Settings

PERCENTILES = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)
GATED_PERCENTILE = 70
_EMPTY = "the reply was empty"


@dataclass(frozen=True)
class Limits:
    """The seconds that one request may take, and that the 70th percentile of a round may reach."""

    timeout: float
    p70: float

    @classmethod
    def of(cls, settings: Settings, device: str) -> Self:
        default = cls(timeout=20.0, p70=3.5) if device == "cuda" else cls(timeout=120.0, p70=60.0)
        return cls(settings.stress_timeout or default.timeout, settings.stress_p70_limit or default.p70)


def _failure_reason(result: ChatResult) -> str | None:
    if not result.is_empty:
        return result.failure
    return next((notice for notice in result.notices if notice in NO_ANSWER.values()), _EMPTY)


def summarize(results: Sequence[ChatResult]) -> StressRound:
    """A failed request counts with the time that it took."""
    seconds = [result.seconds for result in results]
    failed = [result for result in results if _failure_reason(result) is not None]
    return StressRound(
        requests=len(results),
        failed_requests=len(failed),
        mean=float(np.mean(seconds)),
        percentiles=dict(zip(PERCENTILES, np.percentile(seconds, PERCENTILES).tolist(), strict=True)),
    )


def rejection_reason(results: Sequence[ChatResult], limits: Limits) -> str | None:
    """Says why the round does not pass, or returns None if it does."""
    if failures := _describe_failures(results):
        return failures
    p70 = summarize(results).percentiles[GATED_PERCENTILE]
    if p70 > limits.p70:
        return f"the 70th percentile of latency is {p70:.2f} s, over the limit of {limits.p70:g} s"
    return None


def advice_for(results: Sequence[ChatResult], record: Record) -> list[str]:
    """What may mend a round that did not pass. Any failure that is not listed here brings its own advice."""
    reasons = {_failure_reason(result) for result in results}
    is_model = record.submission_type == "basic"
    lighten = "Lower best_of or the token limits" if is_model and record.best_of != 1 else "Lower the token limits"
    advice = []
    if _EMPTY in reasons:
        advice.append("Check stopping_words and the formatter." if is_model else "Check stopping_words.")
    if any(result.timed_out for result in results):
        advice.append(f"{lighten}, or have the operator raise TILTYARD_STRESS_TIMEOUT and TILTYARD_STRESS_P70_LIMIT.")
    elif reasons == {None}:
        advice.append(f"{lighten}, or have the operator raise TILTYARD_STRESS_P70_LIMIT.")
    return advice


def lasting_notices(results: Sequence[ChatResult]) -> list[str]:
    """The notices that every reply of a round bore, which will shape its real chats too."""
    shared = set.intersection(*(set(result.notices) for result in results))
    return sorted(shared - {*NO_ANSWER.values(), *THOUGHT_SIGNS.values()})


def _describe_failures(results: Sequence[ChatResult]) -> str | None:
    numbers_by_reason: dict[str, list[str]] = defaultdict(list)
    for number, result in enumerate(results, 1):
        if reason := _failure_reason(result):
            numbers_by_reason[reason.rstrip(".")].append(str(number))
    if not numbers_by_reason:
        return None
    failed_count = sum(len(numbers) for numbers in numbers_by_reason.values())
    parts = [f"{failed_count} of {len(results)} requests failed"]
    for reason, numbers in numbers_by_reason.items():
        noun = "requests" if len(numbers) > 1 else "request"
        parts.append(f"{noun} {', '.join(numbers)}: {reason}")
    return "; ".join(parts)


def describe(figures: StressRound) -> str:
    percentiles = ", ".join(f"p{rank} {seconds:.2f}" for rank, seconds in figures.percentiles.items())
    counts = f"{figures.requests} requests, {figures.failed_requests} failed"
    return f"{counts}. Seconds: mean {figures.mean:.2f}, {percentiles}."
