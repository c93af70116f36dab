"""Delete-a-block jackknife replicates of the primary fairness metric.

All candidates delete the same blocks of validation samples, so the differences of two
candidates' replicates give a standard error that is paired on samples. A search stores
only these replicates per result, and no predictions.
"""

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from skfair_search._data.splits.folds import Folds
from skfair_search._metrics.metric import CountMetric
from skfair_search._metrics.predictions import Predictions
from skfair_search._stats.arrays import safe_divide
from skfair_search._stats.means import get_cluster_codes

# More replicates add little power to a t test, and each costs a pass over a fold.
_MIN_REPLICATES = 20


@dataclass(frozen=True)
class Jackknife:
    """The replicates of `metric`, pooled over the folds, without each block in turn.

    With `includes_base_rate`, the metric at the base rate has replicates too. `overlap`
    is the mean number of validation sets that a sample is in.
    """

    metric: Any
    includes_base_rate: bool
    folds: Folds
    n_blocks_per_fold: int
    overlap: float

    @classmethod
    def from_folds(
        cls, metric: Any, includes_base_rate: bool, folds: Folds
    ) -> Jackknife:
        """Choose the number of blocks, none of which splits a cluster."""
        n_blocks = ceil(_MIN_REPLICATES / len(folds))
        is_validated = np.zeros(len(folds.data), dtype=bool)
        n_validations = 0
        for _, indices in folds.splits:
            clusters = get_cluster_codes(folds.get_clusters(indices), len(indices))
            n_blocks = min(n_blocks, int(clusters.max()) + 1)
            is_validated[indices] = True
            n_validations += len(indices)
        overlap = n_validations / is_validated.sum()
        return cls(metric, includes_base_rate, folds, n_blocks, overlap)

    def compute_terms(self, predictions: Predictions, fold: int) -> np.ndarray:
        """Return one fold's additive terms: complete, and then without each block.

        The shape is (n_rules, n_variants, 1 + n_blocks_per_fold, ...). The variants are
        the model's decisions and, if included, those at the base rate.
        """
        variants = [predictions]
        if self.includes_base_rate:
            variants.append(predictions.predict_at_base_rates())
        block_indices = self._assign_blocks(fold)
        terms = [self._delete_blocks(variant, block_indices) for variant in variants]
        return np.stack(np.broadcast_arrays(*terms), axis=1)

    def compute_replicates(self, terms: np.ndarray) -> np.ndarray:
        """Return replicates of shape (n_results, n_conditions, n_replicates).

        `terms` has those of `compute_terms`, with the folds as its second axis. A
        candidate is fairer than another if it is greater in every condition.
        """
        complete, deleted = terms[:, :, :, :1], terms[:, :, :, 1:]
        pooled = complete.sum(axis=1, keepdims=True) - complete + deleted
        conditions = self._compute_conditions(pooled).swapaxes(1, 2)
        replicates = conditions.reshape(*conditions.shape[:2], -1)
        # A sample that is validated several times counts as evidence only once.
        means = replicates.mean(axis=-1, keepdims=True)
        return means + (replicates - means) * np.sqrt(self.overlap)

    def _assign_blocks(self, fold: int) -> np.ndarray:
        """Return the block index of each validation sample of a fold."""
        _, indices = self.folds.splits[fold]
        clusters = get_cluster_codes(self.folds.get_clusters(indices), len(indices))
        # A fixed seed keeps the selection of an unseeded grid search reproducible.
        shuffled = np.random.default_rng(0).permutation(clusters.max() + 1)
        return shuffled[clusters] % self.n_blocks_per_fold

    def _delete_blocks(
        self, predictions: Predictions, block_indices: np.ndarray
    ) -> np.ndarray:
        """Return the terms of all samples, and of all but each block's samples."""
        attributes = predictions.subset.data.sensitive.attributes
        is_estimated = any(attribute.estimator for attribute in attributes)
        if isinstance(self.metric, CountMetric) and not is_estimated:
            return self._delete_counted_blocks(predictions, block_indices)
        complete = self._compute_sample_terms(predictions)
        if self.n_blocks_per_fold == 1:
            return np.stack([complete, np.zeros_like(complete)], axis=1)
        terms = [complete]
        for block_index in range(self.n_blocks_per_fold):
            remaining = predictions.take(np.flatnonzero(block_indices != block_index))
            terms.append(self._compute_sample_terms(remaining))
        return np.stack(terms, axis=1)

    def _delete_counted_blocks(
        self, predictions: Predictions, block_indices: np.ndarray
    ) -> np.ndarray:
        """Return `_delete_blocks` from one pass over the samples, as counts add up."""
        n_blocks = self.n_blocks_per_fold
        counts = predictions.count_by_block(block_indices, n_blocks)
        is_included = 1 - np.eye(n_blocks + 1, n_blocks, k=-1)
        summed_counts = np.einsum("sb,rb...->rs...", is_included, counts)
        return self.metric.compute_terms_from_counts(summed_counts)

    def _compute_sample_terms(self, predictions: Predictions) -> np.ndarray:
        """Return terms that add up over folds; a custom metric's give its mean."""
        if self.metric.is_additive:
            return self.metric.compute_terms(predictions)
        values = self.metric.compute_value(predictions)
        n_samples = np.where(np.isnan(values), 0, len(predictions.subset))
        return np.column_stack([np.nan_to_num(values) * n_samples, n_samples])

    def _compute_conditions(self, terms: np.ndarray) -> np.ndarray:
        """Return what must increase for a gain, with the conditions on axis 2."""
        metric = self.metric
        if not metric.is_additive:
            return metric.sign * safe_divide(terms[..., 0], terms[..., 1])
        fairness = metric.sign * np.minimum(
            metric.compute_from_terms(terms), metric.ceiling
        )
        # Errors can also be equalized by serving the better-served group worse.
        worst_performance = metric.compute_worst_performance(terms[:, :, :1])
        if worst_performance is None:
            return fairness
        return np.concatenate([fairness, worst_performance], axis=2)
