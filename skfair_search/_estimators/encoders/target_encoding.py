"""Cross-fitted target encoding of a categorical column."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from skfair_search._data.columns import check_y

N_ENCODING_FOLDS = 5
# The mean target of fewer samples than this would reveal their labels.
MIN_LEVEL_SAMPLES = 5
# The weight of the overall mean, in samples: `smooth` in scikit-learn's TargetEncoder.
_SMOOTHING = 10


def make_target_columns(y: Any, task: str) -> np.ndarray:
    """Return the 2D array to average per level: `y`, or its class indicators."""
    y = check_y(y)
    if task == "regression":
        return y.astype(float)[:, None]
    check_classification_targets(y)
    indicators = (y[:, None] == np.unique(y)).astype(float)
    return indicators[:, 1:] if indicators.shape[1] == 2 else indicators


def fit_target_encoding(
    codes: np.ndarray, n_levels: int, targets: np.ndarray, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the smoothed mean target per code, and `codes` encoded out of fold.

    The shapes are (n_levels + 2, n_targets) and (n_samples, n_targets). The last two
    codes are for unseen and missing values. `folds` holds each sample's fold index.
    """
    n_codes = n_levels + 2
    prior = targets.mean(axis=0)
    is_frequent = (codes != n_levels) & (np.bincount(codes)[codes] >= MIN_LEVEL_SAMPLES)
    residuals = (targets - prior) * is_frequent[:, None]
    encoded = np.empty_like(targets)
    for fold in range(N_ENCODING_FOLDS):
        is_train = folds != fold
        means = _compute_smoothed_means(codes[is_train], residuals[is_train], n_codes)
        encoded[~is_train] = prior + means[codes[~is_train]]
    return prior + _compute_smoothed_means(codes, residuals, n_codes), encoded


def _compute_smoothed_means(
    codes: np.ndarray, residuals: np.ndarray, n_codes: int
) -> np.ndarray:
    """Return the mean of `residuals` for each code, shrunk toward zero."""
    totals = [np.bincount(codes, column, n_codes) for column in residuals.T]
    counts = np.bincount(codes, minlength=n_codes)
    return np.column_stack(totals) / (counts + _SMOOTHING)[:, None]
