"""Fits a linear reward on a frozen model's features, by the Bradley-Terry loss of its pairs."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold

FOLDS = 5
PENALTIES = np.logspace(-0.5, -4.5, 9)
"""For each pair, with differences of unit length. Cross-validation picks one."""
HINT_SCALE = 0.2
"""That of a hint's differences. Each of a few hundred features has a quarter of it, and so is penalized far more."""
_TINY = 1e-9


def fit_head(
    features: np.ndarray, pairs: np.ndarray, conversations: Sequence[str], hints: Sequence[np.ndarray]
) -> np.ndarray:
    """Returns a weight for each feature, such that a difference of rewards is the log-odds of a preference.

    `features` is [replies, features], and `pairs` is [pairs, 2]: the rows of the chosen and of the rejected reply.
    A hint is a figure for each reply that is likely to matter, such as its length. The direction that predicts it
    becomes a feature of its own, which few pairs suffice to weigh, and the head stays linear.
    """
    spread = features.std(0) + _TINY
    standard = (features - features.mean(0)) / spread
    differences = standard[pairs[:, 0]] - standard[pairs[:, 1]]
    scale = np.sqrt(np.square(differences).sum(1).mean()) + _TINY
    directions = np.stack([Ridge(alpha=0.01 * len(standard)).fit(standard, hint).coef_ for hint in hints], 1)
    directions *= HINT_SCALE / (np.sqrt(np.square(differences @ directions).mean(0)) + _TINY)  # [features, hints]
    weights = _fit_logistic(np.hstack([differences / scale, differences @ directions]), conversations)
    own, of_hints = np.split(weights, [features.shape[1]])
    return np.asarray((own / scale + directions @ of_hints) / spread)


def _fit_logistic(differences: np.ndarray, conversations: Sequence[str]) -> np.ndarray:
    """Each pair goes in both ways round, since a classifier needs both labels."""
    inputs = np.vstack([differences, -differences])
    is_chosen_first = np.repeat([True, False], len(differences))
    groups = conversations if len(set(conversations)) >= FOLDS else range(len(differences))
    search = GridSearchCV(
        LogisticRegression(fit_intercept=False, max_iter=1000),
        {"C": 1 / (PENALTIES * len(inputs))},
        scoring="neg_log_loss",
        cv=GroupKFold(FOLDS),
    )
    search.fit(inputs, is_chosen_first, groups=[*groups, *groups])
    return np.asarray(search.best_estimator_.coef_[0])
