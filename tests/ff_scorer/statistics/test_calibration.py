import numpy as np
import pytest

from tiltyard_ff_scorer.statistics.calibration import agreement, fit_threshold


def test_the_figures_and_the_fitted_threshold():
    result = agreement(np.array([2, 1, -1, -1, 0.5, -3.0]), np.array([True, True, True, False, False, False]))
    assert (result.auc, result.false_negative_rate, result.false_positive_rate) == pytest.approx(
        (7.5 / 9, 1 / 3, 1 / 3)
    )
    unsafe = np.arange(2000) < 200
    margins = np.random.default_rng(0).normal(size=2000) + 3 + 2 * unsafe
    assert fit_threshold(margins, unsafe) == pytest.approx(4, abs=0.3)
