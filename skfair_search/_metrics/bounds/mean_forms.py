"""Metrics expressed as functions of sample means, which `_stats.means` can bound."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skfair_search._metrics import group_statistics
from skfair_search._metrics.confusion.counts import FP, TN
from skfair_search._metrics.confusion.rates import ACCURACY, Rate, encode_outcomes
from skfair_search._stats.arrays import safe_divide
from skfair_search._stats.calibration import assign_calibration_bins
from skfair_search._stats.means import (
    Mean,
    compute_cluster_means,
    compute_mean_standard_error,
    estimate_tail_mean,
)

_EPSILON = np.finfo(float).eps


class Samples(NamedTuple):
    """The inputs of a metric, each of shape (n_samples,).

    For a metric of a classifier's scores, `y_true` is the boolean indicator of one
    class, and `y_pred` is the score of that class.
    """

    y_true: np.ndarray
    y_pred: np.ndarray
    weights: np.ndarray
    cluster_codes: np.ndarray

    def select(self, mask: Any) -> Samples:
        """Return the samples that `mask` selects."""
        return Samples(*(column[mask] for column in self))

    def make_mean(self, values: np.ndarray, **fields: float) -> Mean:
        """Return the `Mean` of `values`, with these samples' weights and clusters."""
        return Mean(values, self.weights, self.cluster_codes, **fields)

    def average_by_cluster(self, values: np.ndarray) -> np.ndarray:
        return compute_cluster_means(values, self.weights, self.cluster_codes)


@dataclass(frozen=True)
class MeanForm:
    """A metric as an increasing function, `combine(draws, means)`, of sample means.

    `is_unbounded` is True if the averaged values have no finite range, so that a bound
    relies on `estimate_tail_mean`.
    """

    make_means: Callable[[Samples], list[Mean]]
    combine: Callable[[np.ndarray, list[Mean]], np.ndarray] = lambda draws, _: draws[0]
    is_unbounded: bool = False


def make_rate_mean(rate: Rate, class_code: int, samples: Samples) -> Mean:
    """Return the binomial proportion of `rate` for one class against the rest."""
    y_true, y_pred, weights, cluster_codes = samples
    if rate is ACCURACY:
        return samples.make_mean(y_true == y_pred)
    outcomes = encode_outcomes(rate, class_code, y_true, y_pred)
    # If the predictions determine the trials, as for precision, any sample can be one.
    depends_on_predictions = (FP in rate.trials) != (TN in rate.trials)
    return Mean(
        np.isin(outcomes, rate.successes),
        weights * np.isin(outcomes, rate.trials),
        cluster_codes,
        min_pseudo_weight=weights.max(initial=0) if depends_on_predictions else 0.0,
    )


def make_rate_form(rate: Rate, class_code: int) -> MeanForm:
    """Return the `MeanForm` of `rate` for one class against the rest."""
    return MeanForm(
        lambda samples: [make_rate_mean(rate, class_code, samples)],
        lambda draws, _: rate.from_proportion(draws[0]),
    )


def _make_loss_mean(losses: np.ndarray, samples: Samples) -> Mean:
    """Return the mean of non-negative `losses`, with an extrapolated upper limit."""
    high = estimate_tail_mean(samples.average_by_cluster(losses))
    return samples.make_mean(losses, high=high)


def _make_loss_form(loss: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> MeanForm:
    """Return the form of the mean of an unbounded `loss(y_true, y_pred)`."""
    return MeanForm(
        lambda s: [_make_loss_mean(loss(s.y_true, s.y_pred), s)], is_unbounded=True
    )


def _make_root_form(form: MeanForm) -> MeanForm:
    """Return the form of the square root of the single mean in `form`."""
    return replace(form, combine=lambda draws, _: np.sqrt(draws[0]))


def _make_prediction_means(samples: Samples) -> list[Mean]:
    """Return the mean prediction, with a range extrapolated around the median."""
    cluster_means = samples.average_by_cluster(samples.y_pred)
    center = np.median(cluster_means) if len(cluster_means) else 0.0
    radius = estimate_tail_mean(np.abs(cluster_means - center))
    low, high = center - radius, center + radius
    return [samples.make_mean(samples.y_pred, low=low, high=high)]


def _make_r2_means(samples: Samples) -> list[Mean]:
    """Return the negated MSE and the variance of `y_true`; R² increases with both."""
    y_true, y_pred, weights, _ = samples
    error = _make_loss_mean((y_true - y_pred) ** 2, samples)
    negated_error = samples.make_mean(-error.values, low=-error.high, high=0.0)
    deviations = y_true - np.average(y_true, weights=weights)
    return [negated_error, _make_loss_mean(deviations**2, samples)]


def _make_auc_means(samples: Samples) -> list[Mean]:
    """Return the mean DeLong placement value of the positives and of the negatives."""
    y_true, scores, weights, cluster_codes = samples
    values = group_statistics.compute_placement_values(y_true, scores, weights)
    return [Mean(values, weights * mask, cluster_codes) for mask in (y_true, ~y_true)]


def _combine_auc_draws(draws: np.ndarray, means: list[Mean]) -> np.ndarray:
    """Return draws of the ROC AUC, whose error is the sum of the two means' errors."""
    auc = means[0].values @ means[0].weights / (means[0].weights.sum() or 1)
    return (draws.sum(axis=0) - auc).clip(0, 1)


def _make_calibration_means(samples: Samples) -> list[Mean]:
    """Return the binned calibration error as a mean of sign-adjusted residuals.

    Each residual is multiplied by the sign of its bin's total. Estimating those signs
    from the same samples adds a positive bias: per bin, at most the mean absolute
    noise of the total. Draws below 0 are not clipped, since that would narrow the bound
    on a disparity when one group is calibrated.
    """
    bins = assign_calibration_bins(samples.y_pred)
    residuals = samples.y_pred - samples.y_true
    signs = np.where(np.bincount(bins, samples.weights * residuals) < 0, -1, 1)
    bin_means = (samples.make_mean(residuals * (bins == b)) for b in np.unique(bins))
    bias = np.sqrt(2 / np.pi) * sum(map(compute_mean_standard_error, bin_means))
    return [samples.make_mean(signs[bins] * residuals, low=-1.0, bias=bias)]


def _compute_log_losses(y_true: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    return -np.log(np.where(y_true, probabilities, 1 - probabilities).clip(_EPSILON))


def _make_log_loss_means(samples: Samples) -> list[Mean]:
    """Return the mean log loss, limited by the loss of a fully mispredicted cluster."""
    losses = _compute_log_losses(samples.y_true, samples.y_pred)
    worst_losses = _compute_log_losses(samples.y_pred < 0.5, samples.y_pred)
    high = samples.average_by_cluster(worst_losses).max()
    return [samples.make_mean(losses, high=high)]


_MAE = _make_loss_form(lambda y, y_pred: np.abs(y - y_pred))
_MSE = _make_loss_form(lambda y, y_pred: (y - y_pred) ** 2)
_MSLE = _make_loss_form(lambda y, y_pred: (np.log1p(y) - np.log1p(y_pred)) ** 2)
_MAPE = _make_loss_form(lambda y, y_pred: np.abs(y - y_pred) / np.abs(y).clip(_EPSILON))
_AUC = MeanForm(_make_auc_means, _combine_auc_draws)
_MEAN_PREDICTION = MeanForm(_make_prediction_means, is_unbounded=True)

# The forms of the per-group statistics of the named fairness metrics.
STATISTIC_FORMS: dict[Callable, MeanForm] = {
    group_statistics.compute_auc_terms: _AUC,
    group_statistics.compute_calibration_terms: MeanForm(_make_calibration_means),
    group_statistics.compute_absolute_error_terms: _MAE,
    group_statistics.compute_squared_error_terms: _MSE,
    group_statistics.compute_mean_prediction_terms: _MEAN_PREDICTION,
}
# The forms of scikit-learn's metrics of a regression or of binary scores, by name.
SCORE_FORMS: dict[str | None, MeanForm] = {
    "roc_auc_score": _AUC,
    "log_loss": MeanForm(_make_log_loss_means),
    "brier_score_loss": MeanForm(lambda s: [s.make_mean((s.y_true - s.y_pred) ** 2)]),
    "mean_absolute_error": _MAE,
    "mean_squared_error": _MSE,
    "root_mean_squared_error": _make_root_form(_MSE),
    "mean_squared_log_error": _MSLE,
    "root_mean_squared_log_error": _make_root_form(_MSLE),
    "mean_absolute_percentage_error": _MAPE,
    "r2_score": MeanForm(
        _make_r2_means, lambda draws, _: 1 + safe_divide(*draws), is_unbounded=True
    ),
}
