"""Predicting, from the validation folds, which results will pass on the holdout."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtri
from scipy.stats import betabinom

from skfair_search._data.dataset import Subset
from skfair_search._data.splits.folds import Folds
from skfair_search._metrics.confusion.counts import predicts_one_class
from skfair_search._metrics.confusion.sparse_counts import apply_to_counts
from skfair_search._metrics.metric import CountMetric, Metric
from skfair_search._selection.constraints import Constraint, Constraints
from skfair_search._selection.ranking import Ranking
from skfair_search._selection.results import Results
from skfair_search._stats.arrays import compute_nanmean, safe_divide
from skfair_search._stats.binomial import compute_rate_bounds
from skfair_search._stats.means import compute_effective_size, get_cluster_codes
from skfair_search._thresholds.rules import OperatingPoint

# The minimum margin of each model in the test sequence. One failure ends the sequence,
# so it starts with a model that is very likely to pass.
_SEQUENCE_MARGINS = (3.5, 2.75, 2.0, 1.5, 1.0, 0.6, 0.2, -0.2, -0.6, -1.0, -1.5)
# The margin that the search aims for.
_TARGET_MARGIN = 1.0
# The standard error of a loss is at least max_loss divided by this, so that the first
# model in the sequence loses at most about half of max_loss.
_MAX_LOSS_Z_SCORE = 10
# The probability with which a tightened operating point passes a bound on its rate.
_POWER = 0.98


@dataclass(frozen=True)
class Margins:
    """The margins by which results are expected to pass the holdout test.

    A margin is the smallest z-score of a result over all tested bounds, minus the
    test's critical value. `n_holdout` and `n_validation` are the numbers of samples in
    the holdout and in a validation fold.
    """

    metrics: dict[str, Metric]
    confidence: float
    n_holdout: int
    n_validation: float

    def compute_margins(self, results: Results) -> np.ndarray:
        """Return each result's margin, in standard errors."""
        z_scores = [np.full(len(results), np.inf)]
        for constraint in results.criteria.bounds:
            z_scores.append(self._compute_constraint_z_scores(results, constraint))
        if results.baseline_index is not None:
            for name, min_gain in results.criteria.min_gains.items():
                z_scores.append(self._compute_gain_z_scores(results, name, min_gain))
        min_z_scores = np.nan_to_num(np.min(z_scores, axis=0), nan=-1e9)
        return min_z_scores - ndtri(self.confidence)

    def compute_shortfall(self, results: Results) -> np.ndarray:
        """Return how far each result's margin is below `_TARGET_MARGIN`."""
        return np.maximum(_TARGET_MARGIN - self.compute_margins(results), 0)

    def build_test_sequence(self, ranking: Ranking) -> list[int]:
        """Return the result indices to test, from the widest margin to the best."""
        indices = np.flatnonzero(ranking.is_acceptable)
        if not len(indices):
            return []
        indices = _exclude_constant_classifiers(ranking.results, indices)
        margins = self.compute_margins(ranking.results)[indices]
        best_first = np.lexsort((-margins, -ranking.merit[indices]))
        min_margins = np.minimum(_SEQUENCE_MARGINS, margins.max())
        sequence = [best_first[margins[best_first] >= low][0] for low in min_margins]
        return list(dict.fromkeys(indices[sequence].tolist()))

    def _compute_constraint_z_scores(
        self, results: Results, constraint: Constraint
    ) -> np.ndarray:
        """Return each result's distance from the bound, in holdout standard errors."""
        name = constraint.metric
        bound = constraint.value
        metric = self.metrics[name].with_direction(constraint.sign)
        if isinstance(metric, CountMetric):
            pooled_counts = results.get_column("counts").sum(axis=1)
            z_scores = apply_to_counts(
                partial(self._compute_count_z_scores, metric, bound), pooled_counts
            )
            if z_scores.size:
                return z_scores[:, 0]
        standard_error = metric.estimate_holdout_error(
            bound, results.get_fold_values(name), self.n_validation / self.n_holdout
        )
        return metric.sign * (results.compute_mean(name) - bound) / standard_error

    def _compute_gain_z_scores(
        self, results: Results, name: str, min_gain: float
    ) -> np.ndarray:
        """Return the z-score of each result's gain over the baseline in a metric."""
        fold_values = results.criteria.to_gains(name, results.get_fold_values(name))
        gains = fold_values - fold_values[results.baseline_index]
        standard_errors = self.metrics[name].estimate_holdout_error(
            min_gain, gains, self.n_validation / self.n_holdout
        )
        # With few folds, some of the standard errors are underestimated by chance.
        min_error = max(np.median(standard_errors), -min_gain / _MAX_LOSS_Z_SCORE)
        standard_errors = np.maximum(standard_errors, min_error)
        return (compute_nanmean(gains) - min_gain) / standard_errors

    def _compute_count_z_scores(
        self, metric: CountMetric, bound: float, counts: np.ndarray
    ) -> np.ndarray:
        """Return the smallest z-score of `counts` scaled to the size of the holdout.

        The shape is (n_results, 1), or (n_results, 0) if `metric` has no z-scores.
        """
        n_samples = counts[:, :, 0].sum(axis=(1, 2)).reshape(-1, 1, 1, 1)
        holdout_counts = counts * safe_divide(np.array(self.n_holdout), n_samples)
        minima = [z.min(axis=1) for z in metric.compute_z_scores(bound, holdout_counts)]
        return np.min(minima, axis=0)[:, None] if minima else np.empty((len(counts), 0))


def _exclude_constant_classifiers(results: Results, indices: np.ndarray) -> np.ndarray:
    """Return the `indices` of non-constant classifiers, or all if there is none.

    A constant predictor has the widest fairness margin, so it would be tested first,
    and its failure would end the sequence.
    """
    criteria = results.criteria
    names = [*criteria.constraints, *criteria.min_gains]
    metrics = [criteria.metrics[name] for name in names]
    compares_decisions = any(m.compares_groups and m.depends_on_cut for m in metrics)
    if not (criteria.is_classification and compares_decisions):
        return indices
    is_constant = predicts_one_class(results.get_column("counts")[indices]).all(axis=1)
    return indices if is_constant.all() else indices[~is_constant]


def tighten_operating_point(
    point: OperatingPoint,
    constraints: Constraints,
    folds: Folds,
    confidence: float,
) -> OperatingPoint:
    """Return `point`, made stricter if a constraint bounds the rate that it sets.

    A threshold set exactly at the bound violates it half of the time, and passes the
    holdout test far less often.
    """
    rate = point.rate
    is_lower_bound = rate == "tpr"
    bound = constraints.get(rate, constraints.get("recall") if is_lower_bound else None)
    if isinstance(bound, tuple):
        bound = bound[0 if is_lower_bound else 1]
    if bound is None:
        return point
    violates_bound = point.value < bound if is_lower_bound else point.value > bound
    if violates_bound:
        return point
    splits = folds.list_cross_fit_splits()
    indices = np.unique(np.concatenate([test for _, test in splits]))
    validation = Subset(folds.data, indices)
    clusters = get_cluster_codes(
        folds.get_clusters(validation.indices), len(validation)
    )
    weights = point.get_denominator_mask(validation) * validation.weights_or_ones
    n_validation = compute_effective_size(weights, clusters)
    n_holdout = n_validation * len(folds.holdout) / len(validation)
    sizes = round(n_validation), round(n_holdout)
    if is_lower_bound:
        miss_rate = _find_passing_rate(1 - bound, *sizes, confidence)
        return OperatingPoint(rate, max(point.value, 1 - miss_rate))
    passing_rate = _find_passing_rate(bound, *sizes, confidence)
    return OperatingPoint(rate, min(point.value, passing_rate))


def _find_passing_rate(
    upper_bound: float, n_validation: int, n_holdout: int, confidence: float
) -> float:
    """Return the highest validation rate that passes `upper_bound` with `_POWER`.

    A threshold that selects k of n validation samples has a true rate distributed as
    Beta(k + 1, n - k) for any model, so the count on the holdout is beta-binomial. If
    no rate reaches that power, return the lowest nonzero rate.
    """
    _, rate_bounds = compute_rate_bounds(
        np.arange(n_holdout + 1), n_holdout, confidence
    )
    max_count = np.count_nonzero(rate_bounds <= upper_bound) - 1
    if max_count < 0 or n_validation < 2:
        return upper_bound

    def is_underpowered(k: int) -> bool:
        """Return whether selecting `k` samples passes with less than `_POWER`."""
        return betabinom.cdf(max_count, n_holdout, k + 1, n_validation - k) < _POWER

    first_underpowered = bisect_left(range(n_validation), True, key=is_underpowered)
    return max(first_underpowered - 1, 1) / n_validation
