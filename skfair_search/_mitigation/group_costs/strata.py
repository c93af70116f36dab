"""Strata, the pairs of a group and a label, and arrays over them.

*Costs* have the shape (n_groups, n_classes, n_classes): the weight with which a sample
of each stratum trains as each class. *Rates* have the shape (n_groups, n_classes, 2):
the true and the false positive rate of each class against the rest.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from skfair_search._data.dataset import Dataset, Subset
from skfair_search._data.sensitive.sensitive_features import LINEAR
from skfair_search._data.splits.folds import Folds
from skfair_search._estimators.training.cost_training import (
    Cost,
    GroupCosts,
    list_group_labels,
)
from skfair_search._estimators.wrappers.reweighing import compute_reweighing_weights
from skfair_search._metrics.confusion.counts import FN, FP, TN, TP
from skfair_search._stats.arrays import safe_divide

_N_DECIMALS = 4


@dataclass(frozen=True)
class Strata:
    """The (group, class) strata of the validation samples.

    `sizes`, of shape (n_groups, n_classes), is the total sample weight of each. The
    last group of an attribute holds the samples in none of its other groups. The groups
    of several attributes are concatenated, and split each sample's weight equally.

    `is_stratum` marks these groups on the group axis of the confusion counts; the other
    entries are linear estimates. `counts_matrix` maps counts by stratum to all entries.
    `n_validation` is the number of samples in the last validation fold.
    """

    data: Dataset
    sizes: np.ndarray
    is_stratum: np.ndarray
    counts_matrix: np.ndarray
    n_validation: int

    @classmethod
    def from_counts(cls, folds: Folds, counts: np.ndarray) -> Strata:
        """Return the strata, given any model's confusion counts summed over folds."""
        attributes = folds.data.sensitive.attributes
        validation_indices = [validation for _, validation in folds.splits]
        indices = np.concatenate(validation_indices)
        weights = Subset(folds.data, indices).weights_or_ones
        blocks: list[np.ndarray] = []
        is_stratum = []
        for groups in attributes:
            block = groups.take(indices).compute_unmixing_matrix(weights)
            is_stratum += [groups.estimator != LINEAR] * len(block)
            if groups.estimator == LINEAR:
                # A linear estimate follows the weighted one that it is derived from.
                block = np.vstack([blocks.pop(), block])
            blocks.append(block)
        counts_matrix = len(blocks) / len(attributes) * block_diag(*blocks)
        sizes = (counts[..., TP] + counts[..., FN])[is_stratum]
        n_validation = len(validation_indices[-1])
        return cls(folds.data, sizes, np.array(is_stratum), counts_matrix, n_validation)

    @cached_property
    def fractions(self) -> np.ndarray:
        return self.sizes / self.sizes.sum()

    @cached_property
    def neutral_costs(self) -> np.ndarray:
        n_groups, n_classes = self.sizes.shape
        return np.tile(np.eye(n_classes), (n_groups, 1, 1))

    @cached_property
    def denominators(self) -> np.ndarray:
        """The fraction of all samples that each rate is computed on."""
        others = self.fractions.sum(axis=1, keepdims=True) - self.fractions
        return np.stack([self.fractions, others], axis=-1)

    def compute_rates(self, fold_counts: np.ndarray) -> np.ndarray:
        """Return the rates of confusion counts, pooled over their first axis."""
        counts = fold_counts.sum(axis=0)[self.is_stratum]
        n_selected = counts[..., [TP, FP]]
        return safe_divide(n_selected, n_selected + counts[..., [FN, TN]], empty=0.0)

    def compute_selection_rates(self, rates: np.ndarray) -> np.ndarray:
        """Return the fraction of all samples that is predicted as each class."""
        selection_rates = np.sum(self.denominators * rates.clip(0, 1), axis=(0, 2))
        return selection_rates / selection_rates.sum()

    def make_counts(self, rates: np.ndarray, n_samples: int) -> np.ndarray:
        """Return the expected confusion counts of each array along `rates`."""
        # With an empty denominator, a metric would not depend on that rate at all.
        sizes = n_samples * self.denominators + 1e-9
        counts = np.concatenate([sizes * rates, sizes * (1 - rates)], axis=-1)
        all_counts = self.counts_matrix @ counts.reshape(*counts.shape[:2], -1)
        return all_counts.reshape(len(rates), -1, *counts.shape[2:])

    def normalize_costs(self, costs: np.ndarray) -> np.ndarray:
        """Scale `costs` to a mean weight of 1, which keeps regularization unchanged."""
        costs = costs / np.sum(self.fractions * costs.sum(axis=2))
        return np.where(self.sizes[..., None] > 0, costs, self.neutral_costs)

    def is_nontrivial(self, costs: np.ndarray) -> bool:
        """Return whether `costs` are not neutral, and still train on every class."""
        is_trained = costs[self.sizes > 0].round(_N_DECIMALS).any(axis=0)
        is_neutral = np.allclose(costs, self.neutral_costs, atol=1e-2)
        return bool(is_trained[self.sizes.any(axis=0)].all()) and not is_neutral

    def to_group_costs(self, costs: np.ndarray) -> GroupCosts:
        """Convert a cost array to rounded costs by label, without empty groups."""
        target = self.data.target
        labels = [target.get_label(code) for code in range(target.n_classes)]
        costs_by_group = {}
        for index, group in enumerate(list_group_labels(self.data)):
            if self.sizes[index].any():
                rows = costs[index].round(_N_DECIMALS).tolist()
                costs_by_group[group] = {
                    label: _format_cost(label, dict(zip(labels, row, strict=True)))
                    for label, row in zip(labels, rows, strict=True)
                }
        return GroupCosts(costs_by_group)

    def compute_reweighing_costs(self, strength: float, train: Subset) -> np.ndarray:
        """Return the costs that equal the weights of a `ReweighingClassifier`.

        `strength` 1 makes group and class independent, and larger values overcorrect.
        """
        blocks = []
        has_weight = train.weights_or_ones > 0
        for groups in self.data.sensitive.distinct_attributes:
            codes = groups.codes[train.indices]
            weights = compute_reweighing_weights(
                codes, train.target, strength, train.weights
            )
            factors = weights[has_weight] / train.weights_or_ones[has_weight]
            costs = np.ones((len(groups.labels_with_others), self.sizes.shape[1]))
            costs[codes[has_weight], train.target[has_weight]] = factors
            blocks.append(costs)
        return np.vstack(blocks)[..., None] * self.neutral_costs


def sum_one_vs_rest(confusion: np.ndarray) -> np.ndarray:
    """Return the true and false positives of each group's confusion matrix."""
    true_positives = confusion.diagonal(axis1=1, axis2=2)
    return np.stack([true_positives, confusion.sum(axis=1) - true_positives], axis=-1)


def _format_cost(label: Any, weights: dict[Any, float]) -> Cost:
    """Return the `weights` by training label as one number, where that is possible."""
    nonzero = {key: weight for key, weight in weights.items() if weight}
    if nonzero.keys() <= {label}:
        return weights[label]
    if len(weights) == 2 and label not in nonzero:
        return -sum(nonzero.values())
    return nonzero
