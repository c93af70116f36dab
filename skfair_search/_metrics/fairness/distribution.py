"""The Kolmogorov-Smirnov distance between groups' predictions or scores."""

from dataclasses import dataclass

import numpy as np

from skfair_search._metrics.bounds.holdout import COUNTS, Bound, Holdout
from skfair_search._metrics.fairness.disparities import StatisticDisparity
from skfair_search._metrics.group_statistics import compute_dense_ranks
from skfair_search._metrics.metric import Metric
from skfair_search._metrics.predictions import Predictions
from skfair_search._metrics.scoring_context import ScoringContext


@dataclass(frozen=True)
class DistributionDisparity(StatisticDisparity):
    """The largest difference of two groups' cumulative distribution functions.

    The terms of `statistic` serve only to find the groups that have samples.
    """

    @property
    def is_additive(self) -> bool:
        # Each fold's model has other predictions, so their CDFs cannot be summed.
        return False

    def compute_value(self, predictions: Predictions) -> np.ndarray:
        subset = predictions.subset
        members = subset.groups.list_members(subset.weights_or_ones)[:-1]
        distances = [
            self._compute_distance(y_pred, members)
            for _, y_pred in self._get_term_inputs(predictions)
        ]
        return np.full(len(predictions.rules), np.max(distances))

    def compute_bound(self, context: ScoringContext, holdout: Holdout) -> Bound:
        """Return the estimate plus Hoeffding's margin, for independent samples.

        The true distance is attained by one pair of groups at one threshold, and the
        estimate is at least their observed difference there. So the margin needs no
        correction for multiple thresholds, pairs or classes.
        """
        groups = holdout.subset.groups
        if holdout.assumptions or groups.estimator:
            return Metric.compute_bound(self, context, holdout)
        sizes = groups.count_samples()
        with np.errstate(divide="ignore"):
            inverse_sizes = np.add.outer(1 / sizes, 1 / sizes)
        worst_pair = inverse_sizes[self.make_pair_mask(len(sizes))].max(initial=0)
        margin = np.sqrt(-np.log(1 - holdout.confidence) / 2 * worst_pair)
        return Bound(float(np.fmin(self.compute_estimate(context) + margin, 1)), COUNTS)

    def _compute_distance(self, values: np.ndarray, members: list[tuple]) -> float:
        """Return the largest distance of the groups with weight; NaN without a pair."""
        codes = [code for code, (_, weights) in enumerate(members) if weights.sum() > 0]
        if len(codes) < 2 or self.reference not in (None, *codes):
            return np.nan
        if np.isnan(values).any():
            return np.nan
        ranks = compute_dense_ranks(values)
        n_ranks = ranks.max() + 1

        def compute_cdf(code: int) -> np.ndarray:
            indices, weights = members[code]
            cdf = np.bincount(ranks[indices], weights, n_ranks).cumsum() / weights.sum()
            # The linear estimate of a fraction can be outside [0, 1].
            return cdf.clip(0, 1)

        # Running extremes keep the memory independent of the number of groups.
        low, high = np.ones(n_ranks), np.zeros(n_ranks)
        for cdf in map(compute_cdf, codes):
            low, high = np.minimum(low, cdf), np.maximum(high, cdf)
        if self.reference is None:
            return float(np.max(high - low))
        reference = compute_cdf(self.reference)
        return float(np.maximum(high - reference, reference - low).max())
