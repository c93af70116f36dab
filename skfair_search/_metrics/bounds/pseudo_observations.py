"""Worst-case samples that a holdout may have missed, and a metric's value with them.

Resampling shows only the errors that were observed. A bootstrap bound is therefore
widened by the effect of adding a few worst-case samples to one (group, class) stratum.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import ceil
from typing import Any

import numpy as np

from skfair_search._data.dataset import Subset
from skfair_search._data.sensitive.sensitive_features import Groups
from skfair_search._metrics.bounds.holdout import Holdout
from skfair_search._metrics.confusion.counts import count_by_sample
from skfair_search._metrics.confusion.sparse_counts import unpack_counts
from skfair_search._metrics.scoring_context import ScoringContext
from skfair_search._stats import means

# A finite limit keeps metrics such as the median usable when the tail has no mean.
_MAX_TAIL_FACTOR = 10
# Up to this many classes, each true class is paired with each predicted class.
_MAX_PAIRED_CLASSES = 10
# The approximate number of confusion counts that are evaluated at a time.
_BATCH_SIZE = 2**18

#: Samples to append, as two index arrays: they take their predictions from the first,
#: and their targets, groups and weights from the second.
PseudoObservations = tuple[np.ndarray, np.ndarray]


def uses_all_class_pairs(context: ScoringContext) -> bool:
    """Return whether pseudo-observations cover every (true, predicted) class pair.

    Otherwise each class occurs once on either side of a misclassification. That affects
    two classes, so twice the worst effect then substitutes for the worst pair.
    """
    return context.subset.data.target.n_classes <= _MAX_PAIRED_CLASSES


def generate_pseudo_observations(
    context: ScoringContext, holdout: Holdout, by_group: bool
) -> Iterator[PseudoObservations]:
    """Yield alternative sets of worst-case samples, per (group, class) stratum.

    For a classifier, a set repeats one sample of the stratum with the highest or lowest
    score of some class. For a regressor, it repeats the group's cluster of largest
    squared error. Groups are ignored unless `by_group`.
    """
    subset = context.subset
    if subset.target is None:
        return
    predictions = context.get_stage_predictions()[0]
    if context.is_classifier:
        highest = predictions.output.argmax(axis=0)
        lowest = predictions.output.argmin(axis=0)
    for indices, membership in _iterate_strata(subset, by_group):
        weights = holdout.weights[indices]
        clusters = holdout.cluster_codes[indices]
        cluster_weight = means.estimate_large_cluster_weight(weights, clusters)
        total_weight = holdout.n_unseen_clusters * cluster_weight
        if context.is_classifier:
            targets = indices[[np.argmax(weights * membership)]]
            extremes = np.union1d(highest, lowest)
            if not uses_all_class_pairs(context):
                k = subset.target[targets[0]] % len(highest)
                extremes = np.unique([highest[k], lowest[k], highest[k - 1]])
            sources = extremes[:, None]
        else:
            y_pred = predictions.predictions[0]
            # Without labels, the worst case is an outlying prediction.
            y_true = y_pred.mean() if subset.data.lacks_labels else subset.target
            residuals = (y_true - y_pred)[indices]
            errors = means.compute_cluster_means(residuals**2, weights, clusters)
            targets = indices[clusters == np.unique(clusters)[errors.argmax()]]
            tail_factor = means.estimate_tail_mean(errors) / (errors.max() or 1)
            total_weight *= min(tail_factor, _MAX_TAIL_FACTOR)
            sources = targets[None]
        n_copies = min(ceil(total_weight / holdout.weights[targets].sum()), len(subset))
        for source in sources:
            yield np.tile(source, n_copies), np.tile(targets, n_copies)


def evaluate_with_samples(
    compute_estimate: Callable[[ScoringContext], float],
    context: ScoringContext,
    additions: Sequence[PseudoObservations],
) -> np.ndarray:
    """Return `compute_estimate` of `context` with each of `additions` appended."""
    all_indices = np.arange(len(context.subset))
    values = []
    for sources, targets in additions:
        indices = np.append(all_indices, sources), np.append(all_indices, targets)
        values.append(compute_estimate(context.take(*indices)))
    return np.array(values)


def evaluate_with_counts(
    compute_from_counts: Callable[[np.ndarray], np.ndarray],
    context: ScoringContext,
    additions: Sequence[PseudoObservations],
) -> np.ndarray:
    """Return what `evaluate_with_samples` does, by incrementing confusion counts.

    It requires a classifier, known groups and at least one addition.
    """
    subset, predictions = context.subset, context.get_stage_predictions()[0]
    counts = unpack_counts(predictions.stacked_counts)
    # For a classifier, an addition is copies of a single sample.
    triples = [(sources[0], targets[0], len(targets)) for sources, targets in additions]
    n_batches = min(len(triples), 1 + len(triples) * counts.size // _BATCH_SIZE)
    values = []
    for batch in np.array_split(triples, n_batches):
        sources, targets, n_copies = batch.T
        added = subset.take(targets, n_copies * subset.weights_or_ones[targets])
        increments = count_by_sample(added, predictions.predictions[0][sources])
        values.append(compute_from_counts(counts + increments))
    return np.concatenate(values)


def _iterate_strata(subset: Subset, by_group: bool) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield each (group, class) stratum's sample indices and group probabilities."""
    is_classification = subset.data.target.is_classification
    classes = subset.target if is_classification else np.zeros(len(subset), dtype=int)
    attributes = (
        g.take(subset.indices) for g in subset.data.sensitive.distinct_attributes
    )
    for groups in attributes if by_group else [Groups(np.zeros_like(classes), (0,))]:
        for code, label in product(range(len(groups.names)), np.unique(classes)):
            proba = groups.probabilities
            membership = groups.codes == code if proba is None else proba[:, code]
            weights = membership * (classes == label) * subset.weights_or_ones
            indices = np.flatnonzero(weights)
            if len(indices):
                yield indices, membership[indices]
