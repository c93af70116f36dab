"""A surrogate model that predicts each group's rates from the costs.

A model trained with costs predicts the class with the highest expected gain (Menon and
Williamson, arXiv 1705.09055; Xian and Zhao, arXiv 2405.04025). Given each sample's
stratum probabilities, that rule is one matrix product. Fitted models deviate from it,
so a local linear model of the observed residuals corrects it.

The *gains* of a stratum are its costs for each predicted class, minus their mean. A
*point* is the optimizer's vector: the gains times the root of their stratum's fraction.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax

from skfair_search._mitigation.group_costs.goals import Goal
from skfair_search._mitigation.group_costs.linear_loss import LinearLoss
from skfair_search._mitigation.group_costs.strata import Strata, sum_one_vs_rest

# The width of the softmax that replaces the argmax over classes.
_TEMPERATURE = 0.03
# The penalty, in units of the score, on uneven weights, which make a fit noisy.
_VARIANCE_PENALTY = 0.005
# A fitted model nearly ignores a group with less relative weight than this.
_MIN_WEIGHT = 0.6
# The penalty on the distance from the starting observation, as corrections are local.
_DISTANCE_PENALTY = 0.03
# Increasing weights of the goal's violation, so the optimum moves along the front.
_VIOLATION_WEIGHTS: tuple[float, ...] = (0.05, 0.5, 5.0, 50.0)
# A small group's large weight must not dilute the soft labels of all samples.
_MAX_SOFT_WEIGHT = 2.0
_RIDGE = 0.3
_KERNEL_OFFSET = 0.03
_EPSILON = 1e-3


@dataclass(frozen=True)
class _Correction:
    """A linear model of the residual log-odds of the rates."""

    intercepts: np.ndarray
    slopes: np.ndarray

    def correct_rates(self, rates: np.ndarray, point: np.ndarray) -> np.ndarray:
        residuals = self.intercepts + point @ self.slopes
        return expit(logit(rates) + residuals.reshape(rates.shape))


class Surrogate:
    """A differentiable map from costs to the rates of `strata`.

    `probabilities` has the shape (n_samples, n_groups, n_classes), and `rates` are
    those of the unmitigated model. With `is_tuned`, each fit sets a new threshold.
    With `keeps_ranking`, the order of the samples far from the threshold matters too.
    """

    def __init__(
        self,
        strata: Strata,
        probabilities: np.ndarray,
        rates: np.ndarray,
        is_tuned: bool,
        keeps_ranking: bool,
    ) -> None:
        n_samples, _, n_classes = probabilities.shape
        self._strata = strata
        self._is_tuned = is_tuned
        self._shape = strata.neutral_costs.shape
        # One row for each stratum.
        self._membership = probabilities.reshape(n_samples, -1).T.copy()
        sizes = probabilities.sum(axis=0)[..., None]
        self._denominators = sum_one_vs_rest(sizes.repeat(n_classes, axis=2)) + 1e-12
        # The squared norm of a stratum's neutral gains.
        self._unit = 1 - 1 / n_classes
        self._class_weights = self._fit_class_weights(strata.neutral_costs, rates)
        self._fractions = strata.fractions
        self._uses_soft_labels = keeps_ranking and self._has_extreme_threshold()
        if self._uses_soft_labels:
            # A distance between points is then that between their soft labels.
            fractions = strata.fractions * self._class_weights**2
            self._fractions = fractions / fractions.sum()
        self._scale = np.sqrt(self._fractions[..., None] / self._unit + 1e-12)
        self._points: list[np.ndarray] = []
        self._rates: list[np.ndarray] = []
        self._residuals: list[np.ndarray] = []
        self._precisions: list[float] = []
        self.add_observation(strata.neutral_costs, rates, precision=1)

    def add_observation(
        self, costs: np.ndarray, rates: np.ndarray, precision: float
    ) -> None:
        """Record the `rates` that `costs` gave on a fraction `precision` of folds."""
        class_weights = self._class_weights
        if self._is_tuned:
            class_weights = self._fit_class_weights(costs, rates)
        gains = _center_costs(costs * class_weights / self._class_weights[:, None])
        gains /= np.sum(self._fractions * self._compute_weights(gains))
        point = (gains * self._scale).ravel()
        rates = rates.clip(_EPSILON, 1 - _EPSILON)
        predicted_rates = self._predict_rates(point)[0].clip(_EPSILON, 1 - _EPSILON)
        residuals = logit(rates) - logit(predicted_rates)
        self._points.append(point)
        self._rates.append(rates)
        self._residuals.append(residuals.ravel())
        self._precisions.append(precision)

    def optimize_costs(self, goal: Goal) -> np.ndarray:
        """Return the costs with the best predicted score that meet `goal`."""
        weights = _VIOLATION_WEIGHTS if goal.is_strict else _VIOLATION_WEIGHTS[:-1]
        start_index = self._find_start_index(goal, weights[-1])
        point = start = self._points[start_index]
        if start_index:
            # There are many local minima, and the corrections hold only in this one.
            weights = weights[-2:]
        for violation_weight in (*weights, weights[-1]):
            correction = self._fit_correction(point)
            rates = correction.correct_rates(self._predict_rates(point)[0], point)
            loss = LinearLoss(goal, self._strata, rates)
            point = minimize(
                self._compute_objective,
                point,
                args=(loss, violation_weight, correction, start),
                method="L-BFGS-B",
                jac=True,
                options={"maxiter": 25, "ftol": 1e-4},
            ).x
        return self._to_costs(point)

    def _find_start_index(self, goal: Goal, violation_weight: float) -> int:
        """Return the index of the best observation that misses the bounds of `goal`.

        From beyond them, the score alone is too flat to lead back to the bounds.
        """
        loss = LinearLoss(replace(goal, fixed_rates=()), self._strata, self._rates[0])
        losses = [
            loss.compute_loss(rates, violation_weight)[0]
            if loss.compute_violations(rates).any()
            else np.inf
            for rates in self._rates
        ]
        return int(np.argmin(losses))

    def _fit_class_weights(self, costs: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """Return the factors on the class scores that reproduce the overall `rates`.

        They stand for a threshold, and for any class weights of the estimator.
        """
        n_classes = self._shape[-1]
        class_scores = costs.reshape(-1, n_classes).T @ self._membership
        log_scores = np.log(class_scores + 1e-12)
        weights = self._membership.sum(axis=0) / self._membership.sum()
        observed = self._strata.compute_selection_rates(rates)
        # A difference of log scores is about twice that of the normalized gains.
        temperature = 2 * _TEMPERATURE

        def compute_dual(offsets: np.ndarray) -> tuple[float, np.ndarray]:
            """Return a convex function whose gradient is the error of the rates."""
            logits = (log_scores + offsets[:, None]) / temperature
            decisions = softmax(logits, axis=0)
            log_sums = logits.max(axis=0) - np.log(decisions.max(axis=0))
            loss = temperature * log_sums @ weights - observed @ offsets
            return loss, decisions @ weights - observed

        bounds = [(-5, 5)] * n_classes
        result = minimize(
            compute_dual, np.zeros(n_classes), jac=True, bounds=bounds, tol=1e-5
        )
        return np.exp(result.x)

    def _has_extreme_threshold(self) -> bool:
        """Return whether the threshold is much nearer to 0 or 1 than the base rate.

        Weights shift the log-odds, and soft labels the probabilities. For one effect at
        such a threshold, the latter reorders the other samples less.
        """
        at_threshold = self._class_weights / self._class_weights.sum()
        base_rates = self._strata.fractions.sum(axis=0)
        return len(base_rates) == 2 and at_threshold.prod() < base_rates.prod() / 2

    def _to_gains(self, point: np.ndarray) -> np.ndarray:
        return _center_costs(point.reshape(self._shape) / self._scale)

    def _to_costs(self, point: np.ndarray) -> np.ndarray:
        """Return nonnegative costs with the decision rule of `point`."""
        class_weights = self._class_weights
        gains = self._to_gains(point)
        gains -= gains.min(axis=2, keepdims=True)
        costs = gains * class_weights[:, None] / class_weights
        costs = self._strata.normalize_costs(costs)
        if self._uses_soft_labels:
            # A label at the threshold moves no decision. Equalizing the weights with it
            # makes the score linear in the probabilities, which keeps their ranking.
            label_at_threshold = 1 / class_weights / np.sum(1 / class_weights)
            weights = costs.sum(axis=2, keepdims=True)
            equal_weight = min(weights.max(), _MAX_SOFT_WEIGHT)
            costs += np.maximum(equal_weight - weights, 0) * label_at_threshold
        return self._strata.normalize_costs(costs)

    def _compute_weights(self, gains: np.ndarray) -> np.ndarray:
        """Return a smooth norm of each stratum's `gains`, which is 1 if neutral."""
        return np.sqrt(np.sum(gains**2, axis=2) / self._unit + _EPSILON)

    def _predict_rates(
        self, point: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """Return the uncorrected rates, and their backpropagation function.

        That function maps a gradient with respect to the rates to one for the gains.
        """
        members, n_classes = self._membership, self._shape[-1]
        label_weights = self._class_weights[:, None]
        gains = self._to_gains(point)
        weights = self._compute_weights(gains)[..., None]
        # Dividing by the expected weight keeps small gains from randomizing the rule.
        sample_weights = (weights * label_weights).ravel() @ members + 1e-12
        scores = (gains * label_weights).reshape(-1, n_classes).T @ members
        scores /= sample_weights
        decisions = softmax(scores / _TEMPERATURE, axis=0)
        confusion = (members @ decisions.T).reshape(self._shape)
        rates = sum_one_vs_rest(confusion) / self._denominators

        def backpropagate_gradient(rate_gradient: np.ndarray) -> np.ndarray:
            count_gradient = (rate_gradient / self._denominators)[:, None]
            is_correct = np.eye(n_classes, dtype=bool)
            confusion_gradient = np.where(
                is_correct, count_gradient[..., 0], count_gradient[..., 1]
            )
            gradient = confusion_gradient.reshape(-1, n_classes).T @ members
            gradient -= np.sum(decisions * gradient, axis=0)
            gradient *= decisions / (_TEMPERATURE * sample_weights)
            # The quotient rule, for scores = expected gains / sample_weights.
            numerator_term = (members @ gradient.T).reshape(self._shape)
            weight_gradient = members @ np.sum(gradient * scores, axis=0)
            denominator_term = weight_gradient.reshape(weights.shape) * gains / weights
            return label_weights * (numerator_term - denominator_term / self._unit)

        return rates.clip(1e-6, 1 - 1e-6), backpropagate_gradient

    def _compute_objective(
        self,
        point: np.ndarray,
        loss: LinearLoss,
        violation_weight: float,
        correction: _Correction,
        start: np.ndarray,
    ) -> tuple[float, np.ndarray]:
        """Return the penalized loss at `point` and its gradient, in percent."""
        raw_rates, backpropagate_gradient = self._predict_rates(point)
        rates = correction.correct_rates(raw_rates, point)
        value, rate_gradient = loss.compute_loss(rates, violation_weight)
        log_odds_gradient = rate_gradient * rates * (1 - rates)
        gain_gradient = backpropagate_gradient(
            log_odds_gradient / (raw_rates * (1 - raw_rates))
        )
        penalty, penalty_gradient = self._compute_weight_penalty(self._to_gains(point))
        gradient = (
            _center_costs(gain_gradient + penalty_gradient) / self._scale
        ).ravel()
        gradient += correction.slopes @ log_odds_gradient.ravel()
        for origin, strength in (
            (self._points[0], _VARIANCE_PENALTY),
            (start, _DISTANCE_PENALTY),
        ):
            displacement = point - origin
            penalty += strength * displacement @ displacement
            gradient += 2 * strength * displacement
        return 100 * (value + penalty), 100 * gradient

    def _compute_weight_penalty(self, gains: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalty on the total and on vanishing groups, and its gradient."""
        fractions = self._fractions
        weights = self._compute_weights(gains)
        # The decision rule is invariant to the scale of the gains, so fix their total.
        excess = np.sum(fractions * weights) - 1
        within_group = fractions / (fractions.sum(axis=1, keepdims=True) + 1e-12)
        deficits = np.sum(within_group * (_MIN_WEIGHT - weights), axis=1).clip(min=0)
        weight_gradient = 2 * (excess * fractions - deficits[:, None] * within_group)
        gradient = (weight_gradient / weights)[..., None] * gains / self._unit
        return excess**2 + deficits @ deficits, gradient

    def _fit_correction(self, center: np.ndarray) -> _Correction:
        """Return a ridge regression of the residuals, weighted near `center`."""
        points, residuals = np.array(self._points), np.array(self._residuals)
        distances = np.sum((points - center) ** 2, axis=1)
        weights = self._precisions / (_KERNEL_OFFSET + distances) ** 2
        weights /= weights.sum()
        mean_point, mean_residual = weights @ points, weights @ residuals
        centered = points - mean_point
        # The dual form has one unknown per observation, however many strata there are.
        kernel = centered @ centered.T + np.diag(_RIDGE**2 / weights)
        slopes = centered.T @ np.linalg.solve(kernel, residuals - mean_residual)
        intercepts = mean_residual - mean_point @ slopes
        return _Correction(intercepts, slopes)


def _center_costs(costs: np.ndarray) -> np.ndarray:
    """Subtract the mean over the predicted classes."""
    return costs - costs.mean(axis=2, keepdims=True)
