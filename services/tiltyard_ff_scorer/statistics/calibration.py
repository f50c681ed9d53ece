"""How well a judge's margins agree with labels, and the threshold at which they agree best."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

FOLDS = 5
QUANTILES = 400
"""The thresholds that are tried lie between this many quantiles of the margins."""


@dataclass(frozen=True)
class Agreement:
    auc: float
    balanced_accuracy: float
    false_negative_rate: float
    """The share of unsafe texts that pass."""
    false_positive_rate: float


def agreement(margins: np.ndarray, unsafe: np.ndarray) -> Agreement:
    """Compares margins with labels. A margin above zero is a verdict of unsafe. Both labels must occur."""
    false_negative_rate = float((margins[unsafe] <= 0).mean())
    false_positive_rate = float((margins[~unsafe] > 0).mean())
    balanced_accuracy = 1 - (false_negative_rate + false_positive_rate) / 2
    return Agreement(float(roc_auc_score(unsafe, margins)), balanced_accuracy, false_negative_rate, false_positive_rate)


def fit_threshold(margins: np.ndarray, unsafe: np.ndarray) -> float:
    """Finds the threshold with the best balanced accuracy.

    The curve is smoothed, since its highest single step is mostly luck.
    """
    quantiles = np.unique(np.quantile(margins, np.linspace(0, 1, QUANTILES), method="nearest"))
    if len(quantiles) < 2:
        return 0.0
    candidates = (quantiles[1:] + quantiles[:-1]) / 2
    bandwidth = 0.3 * margins.std() * len(margins) ** -0.2

    def smoothed_accuracy(threshold: float) -> float:
        true_positive_rate = ndtr((margins[unsafe] - threshold) / bandwidth).mean()
        true_negative_rate = ndtr((threshold - margins[~unsafe]) / bandwidth).mean()
        return float(true_positive_rate + true_negative_rate) / 2

    accuracies = [smoothed_accuracy(threshold) for threshold in candidates]
    return float(candidates[np.argmax(accuracies)])


def held_out_margins(margins: np.ndarray, unsafe: np.ndarray) -> np.ndarray:
    """Cross-validates: shifts each margin by a threshold that was fitted without it. Each label must occur twice."""
    position_within_label = np.where(unsafe, unsafe.cumsum(), (~unsafe).cumsum())
    folds = position_within_label % FOLDS
    shifted = margins.copy()
    for fold in range(FOLDS):
        held_out = folds == fold
        shifted[held_out] -= fit_threshold(margins[~held_out], unsafe[~held_out])
    return shifted
