"""Training a regressor on targets or weights that are adjusted for each group."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from skfair_search._data.dataset import Dataset, Subset
from skfair_search._estimators.pipelines import Params
from skfair_search._estimators.training.cost_training import check_group_labels
from skfair_search._estimators.training.fit_steps import TrainingData, fit_final
from skfair_search._estimators.training.mitigation import Mitigation, SampleCopies
from skfair_search._estimators.training.weighted_fitting import fit_weighted

ADJUSTMENT_PARAMETERS = ("target_shifts", "target_factors", "group_weights")
#: A constant, or the knots {target: value} of a piecewise linear function of y.
GroupValue = float | dict[float, float]


@dataclass(frozen=True)
class GroupAdjustment(Mitigation):
    """A value for each group label. Samples of other groups get `neutral_value`."""

    neutral_value: ClassVar[float] = 1.0
    min_value: ClassVar[float] = 0

    values: Mapping[Any, GroupValue]

    def compute_sample_values(self, subset: Subset) -> np.ndarray:
        """Return each sample's value, averaged over the sensitive attributes.

        With group probabilities, that is the expected value.
        """
        attributes = subset.data.sensitive.distinct_attributes
        totals = np.zeros(len(subset))
        for attribute in attributes:
            groups = attribute.take(subset.indices)
            members = groups.list_members(np.ones(len(subset)))
            for label, (indices, memberships) in zip(
                groups.labels_with_others, members, strict=True
            ):
                value = self.values.get(label, self.neutral_value)
                totals[indices] += memberships * _interpolate_value(
                    value, subset.target[indices]
                )
        return totals / len(attributes)

    def check_data(self, data: Dataset) -> None:
        """Raise a `ValueError` for invalid values, or if groups seem to be renamed."""
        name = self.parameter_names[0]
        if not data.target.is_regression:
            raise ValueError(f"{name} needs one numeric column in y.")
        try:
            values = self.compute_sample_values(data.as_subset())
        except TypeError, ValueError:
            values = np.array(np.nan)
        if not np.all(np.isfinite(values) & (values >= self.min_value)):
            raise ValueError(
                f"{name} must map groups to finite numbers in [{self.min_value}, inf), "
                f"got {self.values!r}."
            )
        check_group_labels(self.values, data, name)

    def fit_final_step(
        self, final: Any, data: TrainingData, params: Params, train: Subset, seed: int
    ) -> None:
        targets = self.make_copies(train).targets
        targets = data.subset_params({"targets": targets})["targets"]
        fit_final(final, replace(data, y=targets), params)


class TargetShifts(GroupAdjustment):
    """Training on the target plus its group's value."""

    parameter_names = ("target_shifts",)
    neutral_value = 0.0
    min_value = -np.inf

    def make_copies(self, subset: Subset) -> SampleCopies:
        targets = subset.target + self.compute_sample_values(subset)
        targets = targets.reshape(np.shape(subset.y))
        return super().make_copies(subset)._replace(targets=targets)


class TargetFactors(GroupAdjustment):
    """Training on the target times its group's value, which preserves its sign."""

    parameter_names = ("target_factors",)

    def make_copies(self, subset: Subset) -> SampleCopies:
        targets = subset.target * self.compute_sample_values(subset)
        targets = targets.reshape(np.shape(subset.y))
        return super().make_copies(subset)._replace(targets=targets)


class GroupWeights(GroupAdjustment):
    """Training with each sample's weight times its group's value."""

    parameter_names = ("group_weights",)

    def make_copies(self, subset: Subset) -> SampleCopies:
        weights = self.compute_sample_values(subset)
        return super().make_copies(subset)._replace(weights=weights)

    def fit_final_step(
        self, final: Any, data: TrainingData, params: Params, train: Subset, seed: int
    ) -> None:
        weights = self.compute_sample_values(train)
        fit_weighted(final, data, params, weights[:, None], seed)


def _interpolate_value(value: GroupValue, targets: np.ndarray) -> Any:
    """Evaluate `value` at `targets`; it is constant beyond its outermost knots."""
    if not isinstance(value, dict):
        return value
    knots = sorted(value)
    return np.interp(targets, knots, [value[knot] for knot in knots])
