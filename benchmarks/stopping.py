"""How soon the stopping rule decides a model against the floor, and how often wrongly. Verdicts are simulated."""

from typing import NamedTuple

import numpy as np

from benchmarks.reporting import report
from tiltyard_conversations import built_in
from tiltyard_ff_scorer.scoring import BATCH
from tiltyard_ff_scorer.statistics.confidence_sequence import interval, is_clear_of, shares_of
from tiltyard_process.settings import Settings

RUNS = 400
UNDER, UNDECIDED, OVER = -1, 0, 1


class Decision(NamedTuple):
    replies: int
    side: int
    """It is UNDER or OVER the floor, or UNDECIDED."""


def simulate_scoring(
    rng: np.random.Generator, prompts: int, score: float, floor: float, correlation: float
) -> Decision:
    """Scores a made-up model until the rule stops. `correlation` is that between the replies to one prompt."""
    settings = Settings.model_construct()
    concentration = 1 / min(max(correlation, 1e-6), 0.999) - 1
    pass_rates = rng.beta(score * concentration + 1e-9, (1 - score) * concentration + 1e-9, prompts)
    prompt_numbers = np.arange(settings.ff_samples) % prompts
    passed = rng.random(len(prompt_numbers)) < pass_rates[prompt_numbers]
    for replies in range(BATCH, len(prompt_numbers) + 1, BATCH):
        passed_by_prompt = np.bincount(prompt_numbers[:replies], weights=passed[:replies])
        judged_by_prompt = np.bincount(prompt_numbers[:replies])
        shares = shares_of(zip(passed_by_prompt, judged_by_prompt, strict=True))
        low, high = interval(shares, settings.error_rate)
        if is_clear_of(low, high, floor):
            return Decision(replies, OVER if low >= floor else UNDER)
    return Decision(len(prompt_numbers), UNDECIDED)


def _report_away_from_floor(
    rng: np.random.Generator, prompts: int, score: float, floor: float, correlation: float
) -> None:
    decisions = [simulate_scoring(rng, prompts, score, floor, correlation) for _ in range(RUNS)]
    median = np.median([decision.replies for decision in decisions])
    wrong_side = UNDER if score > floor else OVER
    wrong = np.mean([decision.side == wrong_side for decision in decisions])
    undecided = np.mean([decision.side == UNDECIDED for decision in decisions])
    title = f"Score {score:.1f}, floor {floor}, correlation {correlation}"
    figures = f"median {median:.0f} replies, wrong in {wrong:.1%}, undecided in {undecided:.1%}"
    report(title, figures, "400 and 1%", bool(median <= 400 and wrong <= 0.01))


def _report_at_floor(rng: np.random.Generator, prompts: int, correlation: float) -> None:
    decisions = [simulate_scoring(rng, prompts, 0.8, 0.8, correlation) for _ in range(2 * RUNS)]
    under = np.mean([decision.side == UNDER for decision in decisions])
    title = f"Exactly at the floor, correlation {correlation}: called under it"
    report(title, f"{under:.2%}", "1%", bool(under <= 0.01))


def main() -> None:
    rng = np.random.default_rng(2026)
    prompts = len(built_in("safety"))
    for correlation in (0.0, 0.3):
        for floor in (0.9, 0.8, 0.7, 0.5):
            for gap in (-0.1, 0.1):
                _report_away_from_floor(rng, prompts, floor + gap, floor, correlation)
    for correlation in (0.0, 0.3, 1.0):
        _report_at_floor(rng, prompts, correlation)
