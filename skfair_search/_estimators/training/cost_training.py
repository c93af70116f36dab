"""Cost-sensitive training, with a misclassification cost for each group and label."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from skfair_search._data.dataset import Dataset, Subset
from skfair_search._estimators.pipelines import Params
from skfair_search._estimators.training.fit_steps import TrainingData
from skfair_search._estimators.training.mitigation import Mitigation, SampleCopies
from skfair_search._estimators.training.weighted_fitting import fit_weighted
from skfair_search._utils.messages import format_values

#: A weight, which flips a binary label if negative, or a weight by training label.
Cost = float | dict[Any, float]


class SampleCosts(Mitigation, ABC):
    """Training on a weighted copy of a sample for each class with a positive cost."""

    needs_calibration = True

    @abstractmethod
    def compute_costs(self, subset: Subset) -> np.ndarray:
        """Return nonnegative weights, of shape (n_samples, n_classes)."""

    def make_copies(self, subset: Subset) -> SampleCopies:
        costs = self.compute_costs(subset)
        indices, codes = np.nonzero(costs)
        classes = np.asarray(subset.data.target.classes)
        return SampleCopies(indices, classes[codes], costs[indices, codes])

    def fit_final_step(
        self, final: Any, data: TrainingData, params: Params, train: Subset, seed: int
    ) -> None:
        classes = np.asarray(train.data.target.classes)
        fit_weighted(final, data, params, self.compute_costs(train), seed, classes)


@dataclass(frozen=True)
class GroupCosts(SampleCosts):
    """Costs that depend on the group and the label: `costs[group][label]`.

    A cost of 1 is neutral. The group None holds the samples in no other group. With
    `compare`, groups are keyed by their labels, and each attribute has such a group.
    """

    parameter_names = ("group_costs",)

    costs: dict[Any, dict[Any, Cost]]

    def compute_costs(self, subset: Subset) -> np.ndarray:
        """Return each sample's costs, averaged over the sensitive attributes.

        With group probabilities, those are the expected costs.
        """
        target = subset.data.target
        labels = [target.get_label(code) for code in range(target.n_classes)]
        attribute_costs = []
        for attribute in subset.data.sensitive.distinct_attributes:
            groups = attribute.take(subset.indices)
            default_costs = self.costs.get(groups.labels_with_others[-1], {})
            table = np.array(
                [
                    _make_cost_matrix(self.costs.get(group, default_costs), labels)
                    for group in groups.labels_with_others
                ]
            )
            if groups.probabilities is None:
                attribute_costs.append(table[groups.codes, subset.target])
            else:
                by_group = table[:, subset.target]
                expected = np.einsum("ng,gnk->nk", groups.probabilities, by_group)
                attribute_costs.append(expected)
        costs = np.mean(attribute_costs, axis=0)
        # Adding a constant changes no decision, and flips a label with a negative cost.
        return costs - costs.min(axis=1, keepdims=True, initial=0)

    def check_data(self, data: Dataset) -> None:
        check_group_labels(self.costs, data, "group_costs")


def check_group_labels(by_group: Mapping[Any, Any], data: Dataset, name: str) -> None:
    """Raise if the groups of the parameter `name` appear to be renamed in `data`."""
    labels = list_group_labels(data)
    missing = [group for group in by_group if group not in labels]
    unknown = [group for group in data.sensitive.get_labels() if group not in by_group]
    if missing and unknown:
        raise ValueError(
            f"{name} has the groups {format_values(missing)}, but sensitive_features "
            f"has {format_values(unknown)} instead. Name the groups as for fit."
        )


def list_group_labels(data: Dataset) -> list[Any]:
    """Return the group labels of all attributes, in the order of a cost array."""
    attributes = data.sensitive.distinct_attributes
    return [label for groups in attributes for label in groups.labels_with_others]


def _make_cost_matrix(label_costs: dict[Any, Cost], labels: list[Any]) -> np.ndarray:
    """Return one group's costs, by label and by training label."""
    rows = []
    for label in labels:
        cost = label_costs.get(label, 1.0)
        weights = cost if isinstance(cost, dict) else {label: cost}
        rows.append([weights.get(training_label, 0.0) for training_label in labels])
    return np.array(rows, dtype=float)
