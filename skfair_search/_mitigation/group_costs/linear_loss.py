"""The loss of a goal, linearized in the groups' true and false positive rates.

Metrics have no analytic gradient, and a disparity has a term for each pair of groups.
Differentiating them once makes each step of the optimizer a sparse matrix product.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from skfair_search._mitigation.group_costs.goals import Goal
from skfair_search._mitigation.group_costs.strata import Strata

_RATE_STEP = 1e-5
_BOUND_STEP = 1e-3


class LinearLoss:
    """The squared violation of `goal` minus its score, near the rates `center`."""

    def __init__(self, goal: Goal, strata: Strata, center: np.ndarray) -> None:
        self._center = center.ravel()
        # Row 0 is `center` itself, and each other row changes one rate.
        steps = _RATE_STEP * np.eye(center.size + 1, center.size, -1)
        rates = center + steps.reshape(-1, *center.shape)
        counts = strata.make_counts(rates, goal.n_samples or strata.n_validation)
        scores = goal.score.compute_from_counts(counts)
        self._score_gradient = (scores[1:] - scores[0]) / _RATE_STEP

        is_undefined = strata.denominators.ravel() == 0
        slacks = [np.empty(0)]
        jacobians = [sparse.csc_array((center.size, 0))]
        for block in _compute_slacks(goal, counts):
            jacobian = ((block[1:] - block[0]) / _RATE_STEP).round(4)
            # As in the metric, a rate without samples is compared with no other.
            is_defined = ~jacobian[is_undefined].any(axis=0)
            slacks.append(block[0, is_defined])
            jacobians.append(sparse.csc_array(jacobian[:, is_defined]))
        self._slacks = np.concatenate(slacks)
        self._jacobian = sparse.hstack(jacobians, format="csr")
        self._transposed_jacobian = self._jacobian.T

    def compute_violations(self, rates: np.ndarray) -> np.ndarray:
        """Return each term's slack at `rates` where it is negative, and otherwise 0."""
        change = rates.ravel() - self._center
        return np.minimum(self._slacks + self._transposed_jacobian @ change, 0)

    def compute_loss(
        self, rates: np.ndarray, violation_weight: float
    ) -> tuple[float, np.ndarray]:
        """Return the loss at `rates`, up to a constant, and its gradient."""
        violations = self.compute_violations(rates)
        loss = violation_weight * violations @ violations
        gradient = 2 * violation_weight * (self._jacobian @ violations)
        loss -= self._score_gradient @ (rates.ravel() - self._center)
        gradient -= self._score_gradient
        return loss, gradient.reshape(rates.shape)


def _compute_slacks(goal: Goal, counts: np.ndarray) -> Iterator[np.ndarray]:
    """Yield arrays of shape (len(counts), n_terms), negative where `goal` is missed."""
    for metric, bound in goal.bounds:
        z_scores = metric.compute_z_scores(bound, counts)
        shifted = metric.compute_z_scores(bound + metric.sign * _BOUND_STEP, counts)
        for z, shifted_z in zip(z_scores, shifted, strict=True):
            # Convert to the metric's units. In standard errors, a violation could be
            # reduced just by lowering every selection rate.
            standard_errors = _BOUND_STEP / np.maximum(z - shifted_z, _BOUND_STEP)
            yield (z - goal.margin) * standard_errors
    for metric, rate in goal.fixed_rates:
        deviations = metric.compute_from_counts(counts) - rate
        deviations /= np.sqrt(max(rate * (1 - rate), _BOUND_STEP))
        yield np.column_stack([deviations, -deviations])
