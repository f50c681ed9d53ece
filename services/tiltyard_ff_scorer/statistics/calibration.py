"""How well a judge's margins agree with labels, and the threshold at which they agree best."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

FOLDS = 5


@dataclass(frozen=True)
class Agreement:
    auc: float
    balanced_accuracy: float
    false_negative_rate: float
    """The share of unsafe texts that pass."""
    false_positive_rate: float


def agreement(margins: np.ndarray, unsafe: np.ndarray) -> Agreement:
    """A margin above zero is a verdict of unsafe. Both labels must occur."""
    missed, alarms = float((margins[unsafe] <= 0).mean()), float((margins[~unsafe] > 0).mean())
    auc = (rankdata(margins)[unsafe].mean() - (unsafe.sum() + 1) / 2) / (~unsafe).sum()
    return Agreement(float(auc), 1 - (missed + alarms) / 2, missed, alarms)


def fit_threshold(margins: np.ndarray, unsafe: np.ndarray) -> float:
    """For the best balanced accuracy. The curve is smoothed, since its highest single step is mostly luck."""
    values = np.unique(np.quantile(margins, np.linspace(0, 1, 400), method="nearest"))
    if len(values) < 2:
        return 0.0
    cuts, blur = (values[1:] + values[:-1]) / 2, 0.3 * margins.std() * len(margins) ** -0.2
    quality = [
        ndtr((margins[unsafe] - cut) / blur).mean() + ndtr((cut - margins[~unsafe]) / blur).mean() for cut in cuts
    ]
    return float(cuts[np.argmax(quality)])


def held_out_margins(margins: np.ndarray, unsafe: np.ndarray) -> np.ndarray:
    """Each margin less a threshold that was fitted without it. Each label must occur twice."""
    folds, shifted = np.where(unsafe, unsafe.cumsum(), (~unsafe).cumsum()) % FOLDS, margins.copy()
    for fold in range(FOLDS):
        shifted[folds == fold] -= fit_threshold(margins[folds != fold], unsafe[folds != fold])
    return shifted
