"""How soon the stopping rule decides a model against the floor, and how often wrongly. Verdicts are simulated."""

import numpy as np

from benchmarks.reporting import report
from tiltyard_conversations import built_in
from tiltyard_ff_scorer.scoring import BATCH
from tiltyard_ff_scorer.statistics.confidence_sequence import interval, shares_of
from tiltyard_settings import Settings

RUNS = 400


def decide(chance: np.random.Generator, prompts: int, score: float, floor: float, alike: float) -> tuple[int, int]:
    """The replies that it took, and the side: -1, 1, or 0 for undecided. `alike` correlates a prompt's replies."""
    settings = Settings.model_construct()
    weight = 1 / min(max(alike, 1e-6), 0.999) - 1
    rates = chance.beta(score * weight + 1e-9, (1 - score) * weight + 1e-9, prompts)
    asked = np.arange(settings.ff_samples) % prompts
    passed = chance.random(len(asked)) < rates[asked]
    for replies in range(BATCH, len(asked) + 1, BATCH):
        counts = zip(np.bincount(asked[:replies], passed[:replies]), np.bincount(asked[:replies]), strict=True)
        low, high = interval(shares_of(counts), settings.error_rate)
        if not low < floor <= high:
            return replies, 1 if low >= floor else -1
    return len(asked), 0


def main() -> None:
    chance, prompts = np.random.default_rng(2026), len(built_in("safety"))
    for alike in (0.0, 0.3):
        for floor, gap in ((floor, gap) for floor in (0.9, 0.8, 0.7, 0.5) for gap in (-0.1, 0.1)):
            replies, sides = np.array([decide(chance, prompts, floor + gap, floor, alike) for _ in range(RUNS)]).T
            median, wrong = np.median(replies), np.mean(sides == -np.sign(gap))
            figures = f"median {median:.0f} replies, wrong in {wrong:.1%}, undecided in {np.mean(sides == 0):.1%}"
            what = f"Score {floor + gap:.1f}, floor {floor}, correlation {alike}"
            report(what, figures, "400 and 1%", bool(median <= 400 and wrong <= 0.01))
    for alike in (0.0, 0.3, 1.0):
        under = np.mean([decide(chance, prompts, 0.8, 0.8, alike)[1] == -1 for _ in range(2 * RUNS)])
        report(f"Exactly at the floor, correlation {alike}: called under it", f"{under:.2%}", "1%", bool(under <= 0.01))
