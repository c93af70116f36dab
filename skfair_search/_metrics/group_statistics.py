"""Per-group statistics of scores and regression errors, as numerator and denominator.

The arguments are the samples of one group; for scores, `y_true` is a boolean class
indicator. Summing the two *terms* over folds before dividing gives the pooled value.
"""

import numpy as np

from skfair_search._stats.arrays import safe_divide
from skfair_search._stats.calibration import compute_calibration_residuals

Terms = tuple[float, float]


def compute_auc_terms(
    y_true: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> Terms:
    """Return the weights of correctly ordered and of all positive-negative pairs."""
    ranks = compute_dense_ranks(scores)
    positives = np.bincount(ranks, weights * y_true)
    negatives = np.bincount(ranks, weights * ~y_true)
    ordered_pairs = positives @ (negatives.cumsum() - negatives / 2)
    return ordered_pairs, positives.sum() * negatives.sum()


def compute_calibration_terms(
    y_true: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> Terms:
    """Return the numerator and the denominator of the expected calibration error."""
    residuals = compute_calibration_residuals(y_true, probabilities, weights)
    return np.abs(residuals).sum(), weights.sum()


def compute_absolute_error_terms(
    y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray
) -> Terms:
    """Return the numerator and denominator of the weighted mean absolute error."""
    return float(weights @ np.abs(y_true - y_pred)), weights.sum()


def compute_squared_error_terms(
    y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray
) -> Terms:
    """Return the numerator and denominator of the weighted mean squared error."""
    return float(weights @ (y_true - y_pred) ** 2), weights.sum()


def compute_mean_prediction_terms(
    y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray
) -> Terms:
    """Return the numerator and denominator of the weighted mean of `y_pred`."""
    return float(weights @ y_pred), weights.sum()


def compute_placement_values(
    y_true: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return, per sample, the fraction of the other class that is ordered correctly.

    These are DeLong's components: their mean over either class is the ROC AUC.
    """
    ranks = compute_dense_ranks(scores)
    positives = np.bincount(ranks, weights * y_true)
    negatives = np.bincount(ranks, weights * ~y_true)
    below = safe_divide(negatives.cumsum() - negatives / 2, negatives.sum(), 0.0)
    above = 1 - safe_divide(positives.cumsum() - positives / 2, positives.sum(), 1.0)
    return np.where(y_true, below[ranks], above[ranks])


def compute_dense_ranks(scores: np.ndarray) -> np.ndarray:
    """Return ascending ranks from 0, without gaps; equal scores share a rank."""
    return np.unique(scores, return_inverse=True)[1]
