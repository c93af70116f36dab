"""Mitigations of a regressor as functions of one strength, where 0 changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from skfair_search._data.dataset import Subset
from skfair_search._data.sensitive.sensitive_features import WEIGHTED, Groups
from skfair_search._estimators.training.cost_training import list_group_labels
from skfair_search._estimators.training.regression_training import (
    GroupAdjustment,
    GroupValue,
    GroupWeights,
    TargetFactors,
    TargetShifts,
)
from skfair_search._mitigation.regression.pilot_fits import PilotFits
from skfair_search._stats.arrays import safe_divide

# The quantiles of a group's targets at which its adjustment has a knot.
_KNOT_LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)
# The quantiles of all predictions at which the groups' distributions are compared.
_COMPARED_LEVELS = np.linspace(0.05, 0.95, 13)
# The width of the sigmoid that makes those differentiable, in standard deviations.
_BANDWIDTH = 0.1
_N_DIRECTIONS = 3
# Least-squares weights of an excess disparity and of the coefficients, relative to a
# change in the predictions of one standard deviation.
_DISPARITY_WEIGHT = 10.0
_COEFFICIENT_WEIGHT = 0.02
# A gamma loss and a logarithm need strictly positive targets.
_MIN_FACTOR = 0.01
# The weight of the worst-served group at strength 1, relative to the best-served one.
_MAX_WEIGHT_RATIO = 20.0


@dataclass(frozen=True)
class _Group:
    """The samples of one group; their `weights` sum to 1."""

    label: Any
    indices: Any
    weights: np.ndarray

    def compute_mean(self, values: np.ndarray) -> np.ndarray:
        return self.weights @ values[self.indices]

    def compute_quantiles(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted quantiles of `values` at `_KNOT_LEVELS`."""
        return np.quantile(
            values[self.indices],
            _KNOT_LEVELS,
            weights=self.weights,
            method="inverted_cdf",
        )


class TargetProposer:
    """Proposes targets that remove the fraction `strength` of a disparity.

    Predictions are nearly linear in the training targets. So a few pilot fits, each
    with an adjustment toward the groups' barycenter, predict the effect of any linear
    combination of those adjustments, for any number of groups. An adjustment is an
    array with a row per group, and one column for the mean or one for each knot.
    """

    def __init__(
        self, pilot: PilotFits, attributes: Sequence[Groups], matches_quantiles: bool
    ) -> None:
        self._matches_quantiles = matches_quantiles
        self._samples = pilot.samples
        self._compared = [_list_groups(a, pilot.samples) for a in attributes]
        self._adjusted = _list_adjustable_groups(attributes, pilot.samples)
        self._groups = [group for groups in self._adjusted for group in groups]
        self._unmitigated = pilot.unmitigated_predictions
        self._scale = self._unmitigated.std() or 1.0
        self._kind = TargetShifts if pilot.accepts_negative_targets() else TargetFactors
        self._adjustments: list[np.ndarray] = []
        self._effects: list[np.ndarray] = []

        adjustment, predictions = np.zeros((len(self._groups), 1)), self._unmitigated
        n_free_means = len(self._groups) - len(self._adjusted)
        n_directions = _N_DIRECTIONS if matches_quantiles else n_free_means
        for _ in range(min(n_directions, _N_DIRECTIONS)):
            direction = adjustment + self._compute_step(predictions)
            pilot_predictions = pilot.predict(self._make_mitigation(direction))
            self._adjustments.append(direction)
            self._effects.append(pilot_predictions - self._unmitigated)
            adjustment, predictions = self._solve_adjustment(1.0)

    def __call__(self, strength: float) -> GroupAdjustment:
        """Return the mitigation; a `strength` above 1 extrapolates beyond parity."""
        adjustment, _ = self._solve_adjustment(min(strength, 1.0))
        return self._make_mitigation(max(strength, 1.0) * adjustment)

    def _compute_step(self, predictions: np.ndarray) -> np.ndarray:
        """Return the adjustment that would move each group to the barycenter."""
        summarize = _Group.compute_mean
        if self._matches_quantiles:
            summarize = _Group.compute_quantiles
        steps = []
        for groups in self._adjusted:
            summaries = np.vstack([summarize(group, predictions) for group in groups])
            sizes = [1 / (group.weights @ group.weights) for group in groups]
            steps.append(np.average(summaries, axis=0, weights=sizes) - summaries)
        step = np.concatenate(steps)
        if self._kind is TargetShifts:
            return step
        means = [group.compute_mean(self._unmitigated) for group in self._groups]
        return safe_divide(step, np.vstack(means), empty=0.0)

    def _solve_adjustment(self, strength: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the adjustment of least effect at `strength`, and its predictions."""
        effects = np.column_stack(self._effects)
        weights = self._samples.weights_or_ones
        weighted_effects = effects * np.sqrt(weights / weights.sum())[:, None]
        # The R factor gives the same norms, with one row per direction.
        effect_factor = np.linalg.qr(weighted_effects / self._scale, mode="r")
        initial_disparity = self._compute_disparities(self._unmitigated).max()
        max_disparity = (1 - strength) * initial_disparity

        def compute_residuals(coefficients: np.ndarray) -> np.ndarray:
            predictions = self._unmitigated + effects @ coefficients
            excess = self._compute_disparities(predictions) - max_disparity
            return np.concatenate(
                [
                    effect_factor @ coefficients,
                    _DISPARITY_WEIGHT * excess.clip(min=0),
                    _COEFFICIENT_WEIGHT * coefficients,
                ]
            )

        start = np.eye(len(self._effects))[-1] * strength
        coefficients = least_squares(compute_residuals, start, ftol=1e-3, max_nfev=20).x
        adjustment = np.tensordot(coefficients, self._adjustments, axes=1)
        return adjustment, self._unmitigated + effects @ coefficients

    def _compute_disparities(self, predictions: np.ndarray) -> np.ndarray:
        """Return each attribute's range of group means, or of CDFs at each level."""
        values = predictions[:, None] / self._scale
        if self._matches_quantiles:
            thresholds = np.quantile(predictions, _COMPARED_LEVELS)
            bandwidth = _BANDWIDTH * (predictions.std() or 1.0)
            values = expit((thresholds - predictions[:, None]) / bandwidth)
        ranges = [
            np.ptp([group.compute_mean(values) for group in groups], axis=0)
            for groups in self._compared
        ]
        return np.concatenate(ranges)

    def _make_mitigation(self, adjustment: np.ndarray) -> GroupAdjustment:
        if self._kind is TargetFactors:
            adjustment = np.maximum(1 + adjustment, _MIN_FACTOR)
        values: dict[Any, GroupValue] = {}
        for group, row in zip(self._groups, adjustment, strict=True):
            if not self._matches_quantiles:
                values[group.label] = _round_parameter(row[0])
                continue
            # Tied knots, as for a target that is often 0, get their mean value.
            knots = group.compute_quantiles(self._samples.target)
            values[group.label] = {
                float(knot): _round_parameter(row[knots == knot].mean())
                for knot in np.unique(knots)
            }
        return self._kind(values)


class WeightProposer:
    """Proposes group weights that rise with each group's mean `|error| ** power`."""

    def __init__(
        self, pilot: PilotFits, attributes: Sequence[Groups], power: int
    ) -> None:
        self._samples = pilot.samples
        errors = np.abs(pilot.unmitigated_predictions - pilot.samples.target) ** power
        excess_errors = {}
        for groups in _list_adjustable_groups(attributes, pilot.samples):
            means = np.array([group.compute_mean(errors) for group in groups])
            for group, excess in zip(groups, means - means.min(), strict=True):
                excess_errors[group.label] = excess
        largest = max(excess_errors.values()) or 1.0
        self._exponents = {label: e / largest for label, e in excess_errors.items()}

    def __call__(self, strength: float) -> GroupAdjustment:
        """Return weights with a mean of 1, so that regularization is unchanged."""
        labels = list_group_labels(self._samples.data)
        weights = {
            label: _MAX_WEIGHT_RATIO ** (strength * self._exponents.get(label, 0))
            for label in labels
        }
        sample_weights = GroupWeights(weights).compute_sample_values(self._samples)
        mean = np.average(sample_weights, weights=self._samples.weights)
        return GroupWeights(
            {g: _round_parameter(weight / mean) for g, weight in weights.items()}
        )


def _list_groups(attribute: Groups, samples: Subset) -> list[_Group]:
    """Return the compared groups of `attribute` that have weight in `samples`."""
    members = attribute.take(samples.indices).list_members(samples.weights_or_ones)
    return [
        _Group(attribute.get_label(name), indices, weights / weights.sum())
        for name, (indices, weights) in zip(attribute.names, members, strict=False)
        if weights.sum() > 0
    ]


def _list_adjustable_groups(
    attributes: Sequence[Groups], samples: Subset
) -> list[list[_Group]]:
    """Return each attribute's groups; estimated ones once, weighted by probability."""
    distinct = {attribute.attribute: attribute for attribute in attributes}
    return [
        _list_groups(replace(attribute, estimator=WEIGHTED), samples)
        for attribute in distinct.values()
    ]


def _round_parameter(value: float) -> float:
    """Round to four significant digits, for readable parameters."""
    return float(f"{value:.4g}")
