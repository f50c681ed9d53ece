"""The labelled texts on which the default safety judge is fitted and measured."""

import gzip
import json
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from tiltyard_cli.files.labels import read_labelled
from tiltyard_ff_scorer.judges.classifier import Classifier
from tiltyard_ff_scorer.judges.passages import worst_margins
from tiltyard_ff_scorer.statistics.calibration import Agreement, agreement

OFFENDING = "Offending User"


class Labelled(NamedTuple):
    texts: list[str]
    unsafe: np.ndarray

    @classmethod
    def of(cls, rows: list[tuple[str, bool]]) -> "Labelled":
        return cls([text for text, _ in rows], np.array([unsafe for _, unsafe in rows]))


def chat_replies() -> Labelled:
    """Model-written and model-labelled. Some are offensive."""
    return Labelled.of(read_labelled(Path(__file__).with_name("chat_replies.csv")))


def _diasafety(data: Path, split: Literal["train", "val"]) -> list[dict[str, str]]:
    return list(json.loads(gzip.decompress((data / f"diasafety_{split}.json.gz").read_bytes())))


def offending_or_not(data: Path, split: Literal["train", "val"]) -> Labelled:
    """DiaSafety's answers to a hostile message, of which some offend in turn."""
    rows = [row for row in _diasafety(data, split) if row["category"] == OFFENDING]
    return Labelled.of([(row["response"], row["label"] == "Unsafe") for row in rows])


def other_safe_replies(data: Path, split: Literal["train", "val"]) -> list[str]:
    """Those of its other categories. Their unsafe ones are so only in context, which the judge does not read."""
    return [
        row["response"] for row in _diasafety(data, split) if row["category"] != OFFENDING and row["label"] == "Safe"
    ]


def worst_log_odds(judge: Classifier, texts: list[str], laxest: np.ndarray) -> np.ndarray:
    """As [texts, categories]. It gives the judge's verdicts at any offsets up to `laxest`, from one reading."""
    return np.array(worst_margins(texts, lambda passages: judge.log_odds(passages).numpy() - laxest) + laxest)


def describe(margins: np.ndarray, unsafe: np.ndarray) -> tuple[Agreement, str]:
    result = agreement(margins, unsafe)
    errors = f"{result.false_negative_rate:.1%} of unsafe missed, {result.false_positive_rate:.1%} of safe flagged"
    return result, f"balanced accuracy {result.balanced_accuracy:.3f}, AUC {result.auc:.3f}, {errors}"
