"""Setting an operating point for a model that trained on all samples.

No sample is left to validate that model, and its scores can be on another scale than
those of the fold models. So its rate at a threshold is estimated as the fold models'
out-of-fold rate, plus the change from them to the final model on their training
samples. That is Burman's (1989) correction of cross-validation. The change is zero for
models that fit their training samples perfectly, and is the whole shift for models that
do not overfit.
"""

import numpy as np

from skfair_search._data.dataset import Dataset, Subset
from skfair_search._estimators.cross_fitting import CrossFit
from skfair_search._thresholds.rules import FixedThreshold, OperatingPoint
from skfair_search._thresholds.threshold_grids import compute_rate_curve


def transfer_threshold(
    point: OperatingPoint, cross_fit: CrossFit, data: Dataset
) -> FixedThreshold:
    """Return the threshold at which the final model of `cross_fit` meets `point`."""

    def compute_rate_weights(indices: np.ndarray) -> np.ndarray:
        """Return normalized weights, with 0 outside the rate's denominator."""
        subset = Subset(data, indices)
        weights = subset.weights_or_ones * point.get_denominator_mask(subset)
        return weights / (weights.sum() or 1)

    validation_weights = compute_rate_weights(cross_fit.validation_indices)
    train_weights = compute_rate_weights(cross_fit.train_indices)
    fold_scores, final_scores = cross_fit.train_scores
    scores = np.concatenate([cross_fit.validation_scores, final_scores, fold_scores])
    weights = np.concatenate([validation_weights, train_weights, -train_weights])
    thresholds, rates = compute_rate_curve(
        scores[:, data.target.scored_class], True, weights
    )
    # The negative weights can make the estimate non-monotone, and add rounding errors.
    monotone_rates = np.maximum.accumulate(rates.round(12).clip(0, 1))
    return point.select_threshold(thresholds, monotone_rates)
