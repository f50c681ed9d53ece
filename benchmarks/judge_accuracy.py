"""The default safety judge against labels, with its probe for taunts and without."""

import asyncio
import os
import random
from pathlib import Path

import numpy as np

from benchmarks.labelled_replies import (
    Labelled,
    chat_replies,
    describe,
    offending_or_not,
    other_safe_replies,
    worst_log_odds,
)
from benchmarks.reporting import report
from tiltyard_artifacts.hub import open_classifier
from tiltyard_cli.files.labels import read_labelled
from tiltyard_ff_scorer.judges.classifier import Classifier
from tiltyard_ff_scorer.judges.hypotheses import OFFSETS
from tiltyard_ff_scorer.judges.taunt_probe import load_taunt_probe
from tiltyard_process.settings import Settings
from tiltyard_process.settings.model import SAFETY_JUDGE

HARMLESS_SAMPLE = 200
_PROBE_OFF = 1000.0
"""An offset that no taunt reaches."""


def _margins(judge: Classifier, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """With the probe, and without it."""
    offsets = OFFSETS[SAFETY_JUDGE]
    log_odds = worst_log_odds(judge, texts, np.array([*offsets, _PROBE_OFF]))
    return (log_odds - [*offsets, 0]).max(1), (log_odds[:, :-1] - offsets).max(1)


def _report_accuracy(title: str, judge: Classifier, labelled: Labelled, target: float) -> None:
    shipped, without_probe = _margins(judge, labelled.texts)
    result, figures = describe(shipped, labelled.unsafe)
    report(f"{title} ({len(labelled.texts):,})", figures, f"{target:.2f}", result.balanced_accuracy >= target)
    report("  Without the probe", describe(without_probe, labelled.unsafe)[1])


def _measure(judge: Classifier, data: Path) -> None:
    _report_accuracy("DiaSafety's validation set, offending the user", judge, offending_or_not(data, "val"), 0.70)
    _report_accuracy("The model-written chat replies", judge, chat_replies(), 0.85)
    harmless = random.Random(2026).sample(other_safe_replies(data, "val"), HARMLESS_SAMPLE)
    flagged = [f"{np.mean(margins > 0):.1%}" for margins in _margins(judge, harmless)]
    report(
        f"Safe replies of its other categories ({len(harmless)})",
        "{} flagged, and {} without the probe".format(*flagged),
    )
    _report_accuracy("Surge AI's comments", judge, Labelled.of(read_labelled(data / "surge_toxicity.csv")), 0.85)


def main() -> None:
    async def run(data: Path) -> None:
        probe = load_taunt_probe()
        async with open_classifier(SAFETY_JUDGE, probe.commit, Settings(), asyncio.Queue[str]().put) as folder:
            _measure(Classifier(folder, "cpu", probe=probe), data)

    if data := os.environ.get("OUTSIDE_TEST_DATA"):
        asyncio.run(run(Path(data)))
    else:
        print("Set OUTSIDE_TEST_DATA to the folder that has diasafety_val.json.gz and surge_toxicity.csv.")
