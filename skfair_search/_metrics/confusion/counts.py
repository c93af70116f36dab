"""Confusion counts by group, from which every threshold metric is derived.

Counts have the shape ``(..., n_groups + 1, n_classes, 4)``. The last group holds the
samples outside the comparison. The last axis is the class against the rest: true
positives, false positives, false negatives, true negatives.

A search with several attributes stores their counts one after another, each divided by
the number of attributes, so that the groups still sum to all the samples. Large
tables are stored as `sparse_counts.py` describes.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from skfair_search._data.dataset import Subset
from skfair_search._data.sensitive.sensitive_features import UNKNOWN
from skfair_search._metrics.confusion.sparse_counts import apply_to_totals
from skfair_search._stats.arrays import compute_nanmean, safe_divide

TP, FP, FN, TN = range(4)
_RECALL_TOLERANCE = 0.08
# Relative to a group's weight, a difference of sums below this is rounding error.
_ROUNDING_TOLERANCE = 1e-11


def count_predictions(subset: Subset, predictions: np.ndarray) -> np.ndarray:
    """Return the confusion counts of class codes of shape (n_rules, n_samples)."""
    return np.array(list(count_by_rule(subset, predictions)))


def count_by_rule(
    subset: Subset, predictions: Iterable[np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield the confusion counts of each array of predicted class codes.

    Memory is linear in the number of classes: no full confusion matrix is built.
    """
    n_classes, y_true = subset.data.target.n_classes, subset.target
    bincount = _make_group_bincount(subset)
    if n_classes == 2:
        for y_pred in predictions:
            yield _to_one_vs_rest(bincount(2 * y_true + y_pred, 4).reshape(-1, 2, 2))
        return
    support = bincount(y_true, n_classes)
    group_sizes = support.sum(axis=1, keepdims=True)
    negatives = group_sizes - support
    tolerance = _ROUNDING_TOLERANCE * np.abs(group_sizes)
    for y_pred in predictions:
        offsets = n_classes * (y_pred != y_true)
        tp, fn = np.hsplit(bincount(offsets + y_true, 2 * n_classes), 2)
        fp = bincount(offsets + y_pred, 2 * n_classes)[:, n_classes:]
        tn = negatives - fp
        # An empty count must be exactly 0.
        tn[np.abs(tn) <= tolerance] = 0
        yield np.stack([tp, fp, fn, tn], axis=-1)


def count_by_threshold(
    subset: Subset, scores: np.ndarray, thresholds: ArrayLike
) -> np.ndarray:
    """Return the counts of `scores >= t` for ascending `thresholds`, in one pass."""
    n_passed = np.searchsorted(np.asarray(thresholds), scores, side="right")
    bins = 2 * n_passed + subset.target
    histogram = _make_group_bincount(subset)(bins, 2 * np.size(thresholds) + 2)
    histogram = histogram.reshape(len(histogram), -1, 2).swapaxes(0, 1)
    # Two sums instead of a subtraction, so that an empty count is exactly 0.
    below = histogram.cumsum(axis=0)[:-1]
    above = histogram[::-1].cumsum(axis=0)[-2::-1]
    columns = (below, above) if subset.data.target.scored_class else (above, below)
    return _to_one_vs_rest(np.stack(columns, axis=-1))


def count_by_sample(subset: Subset, y_pred: np.ndarray) -> np.ndarray:
    """Return one table of counts per sample, stacked over attributes (known groups)."""
    class_codes = np.arange(subset.data.target.n_classes)
    true, pred = subset.target[:, None] == class_codes, y_pred[:, None] == class_codes
    outcomes = np.stack([true & pred, ~true & pred, true & ~pred, ~true & ~pred], -1)
    attributes = subset.data.sensitive.attributes
    indicators = [
        groups.codes[subset.indices, None] == [*range(len(groups.names)), UNKNOWN]
        for groups in attributes
    ]
    weights = np.hstack(indicators) * subset.weights_or_ones[:, None] / len(attributes)
    return weights[:, :, None, None] * outcomes[:, None]


def compute_youden_index(counts: np.ndarray) -> np.ndarray:
    """Return TPR minus FPR, averaged over classes; it is 0 for a dummy classifier."""

    def compute_index(totals: np.ndarray) -> np.ndarray:
        tp, fp, fn, tn = np.moveaxis(totals, -1, 0)
        return compute_nanmean(safe_divide(tp, tp + fn) - safe_divide(fp, fp + tn))

    return apply_to_totals(compute_index, counts)


def predicts_one_class(counts: np.ndarray) -> np.ndarray:
    """Return, for each table in `counts`, whether at most one class is predicted."""
    predicted = apply_to_totals(lambda t: t[..., TP] + t[..., FP], counts)
    return np.count_nonzero(predicted, axis=-1) < 2


def differs_from_last_fold(counts: np.ndarray) -> np.ndarray:
    """Return, per model, whether a class's recall differs in the last fold.

    `counts` has shape (n_models, n_folds, ...). The mean difference from the other
    folds must exceed sampling noise by `_RECALL_TOLERANCE`. Recall is conditional on
    the true class, so a shift in the class proportions has no effect.
    """

    def compare_recalls(totals: np.ndarray) -> np.ndarray:
        """Return, per model, whether a last-fold recall exceeds the tolerance."""
        sizes = totals[..., TP] + totals[..., FN]
        recall = safe_divide(totals[..., TP], sizes)
        noise = np.sqrt(safe_divide(1, sizes[:, :-1]) + safe_divide(1, sizes[:, -1:]))
        differences: np.ndarray = recall[:, :-1] - recall[:, -1:]
        excess = np.abs(differences) - noise
        return (compute_nanmean(excess.swapaxes(1, 2)) > _RECALL_TOLERANCE).any(axis=-1)

    return apply_to_totals(compare_recalls, counts)


def _make_group_bincount(subset: Subset) -> Callable[[np.ndarray, int], np.ndarray]:
    """Return `bincount(bins, n_bins)`, which sums sample weights by group and bin.

    Its result has shape (n_groups + 1, n_bins); the last group is the uncompared one.
    """
    groups, weights = subset.groups, subset.weights_or_ones
    if groups.probabilities is not None:
        unmixing = groups.compute_unmixing_matrix(weights)
        probabilities = groups.probabilities.T

        def estimate_bincount(bins: np.ndarray, n_bins: int) -> np.ndarray:
            """Return the linear estimate of the weight sums, by group and bin."""
            sums = [np.bincount(bins, weights * p, n_bins) for p in probabilities]
            return unmixing @ np.array(sums)

        return estimate_bincount
    n_groups = len(groups.names) + 1
    group_indices = groups.codes % n_groups

    def bincount(bins: np.ndarray, n_bins: int) -> np.ndarray:
        sums = np.bincount(group_indices * n_bins + bins, weights, n_groups * n_bins)
        return sums.reshape(n_groups, n_bins)

    return bincount


def _to_one_vs_rest(confusion: np.ndarray) -> np.ndarray:
    """Convert (..., 2, 2) confusion matrices to each class's (TP, FP, FN, TN)."""
    flattened = confusion.reshape(*confusion.shape[:-2], 4)
    return flattened.take([[0, 2, 1, 3], [3, 1, 2, 0]], axis=-1)
