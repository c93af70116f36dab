"""Bootstrap estimates for the selected model and the baseline, over all groups."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from skfair_search._data.dataset import Dataset
from skfair_search._metrics.predictions import Predictions
from skfair_search._reporting.html.group_tables import CONFIDENCE, MIN_DISCLOSED_SAMPLES
from skfair_search._reporting.html.overall_metrics import ReportMetric
from skfair_search._stats.arrays import safe_divide
from skfair_search._stats.bootstrap import (
    compute_student_margin,
    draw_bootstrap_indices,
)

_N_RESAMPLES = 50
_N_BINS = 10
# Above this n_samples * n_classes, resamples are smaller than the data (m out of n).
_MAX_SCORES = 50_000
_MIN_RESAMPLE_SIZE = 2000
_MIN_RESAMPLED_CLUSTERS = 200


@dataclass(frozen=True)
class MetricEstimate:
    """A metric's `values` for the selected model and then for any baseline.

    `margin` is the margin of error of their `difference`. `exception_name` is set if
    computing the metric raised.
    """

    metric: ReportMetric
    values: np.ndarray
    standard_errors: np.ndarray
    margin: float
    exception_name: str | None

    @property
    def difference(self) -> float:
        return self.values[0] - self.values[-1]

    @property
    def is_worse(self) -> bool:
        """Whether the selected model is worse than the baseline, even within noise."""
        values = np.minimum(self.values, self.metric.ceiling)
        return bool(self.metric.sign * (values[0] - values[-1]) < -1e-12)

    @property
    def verdict(self) -> str:
        """How the selected model compares with the baseline, as display text."""
        if np.isnan(self.difference + self.margin):
            return ""
        if abs(self.difference) <= self.margin:
            return "within noise" if self.difference else "the same"
        if not self.metric.sign or self.values.min() >= self.metric.ceiling:
            return "higher" if self.difference > 0 else "lower"
        return "▼ worse" if self.is_worse else "▲ better"


def find_disclosable_samples(data: Dataset) -> np.ndarray:
    """Return the indices of the samples that overall estimates may include.

    Subtracting the displayed groups from a total would reveal the withheld groups. So
    those are excluded, unless together they have `MIN_DISCLOSED_SAMPLES` samples.
    """
    has_weight = data.as_subset().weights_or_ones > 0
    is_included = has_weight.copy()
    for groups in data.sensitive.attributes:
        if groups.estimator is None:
            group_sizes = groups.sum_by_group(has_weight)
            is_withheld = group_sizes[groups.codes] < MIN_DISCLOSED_SAMPLES
            if np.sum(is_withheld & has_weight) < MIN_DISCLOSED_SAMPLES:
                is_included &= ~is_withheld
    return np.flatnonzero(is_included)


def estimate_metrics(
    metrics: list[ReportMetric], models: list[Predictions], cluster_codes: np.ndarray
) -> list[MetricEstimate]:
    """Compute each metric for each of `models`, with a paired cluster bootstrap."""
    n_clusters = cluster_codes.max() + 1
    n_classes = max(models[0].target.n_classes, 2)
    fraction = max(_MAX_SCORES // n_classes, _MIN_RESAMPLE_SIZE) / len(cluster_codes)
    size = min(n_clusters, max(round(fraction * n_clusters), _MIN_RESAMPLED_CLUSTERS))
    resamples = draw_bootstrap_indices(cluster_codes, _N_RESAMPLES, seed=0, size=size)
    replicates = np.empty((_N_RESAMPLES, len(metrics), len(models)))
    # Scorers warn if a resample lacks a class.
    with warnings.catch_warnings(action="ignore"):
        values, exception_names = _compute_values(metrics, models)
        for index, sample_indices in enumerate(resamples):
            resampled = [predictions.take(sample_indices) for predictions in models]
            replicates[index], _ = _compute_values(metrics, resampled)
        replicates *= np.sqrt(size / n_clusters)
        errors = np.nanstd(replicates, axis=0, ddof=1)
        differences = replicates[..., 0] - replicates[..., -1]
        degrees = min(_N_RESAMPLES, n_clusters) - 1
        margins = compute_student_margin(differences, degrees, (1 + CONFIDENCE) / 2)
    fields = zip(metrics, values, errors, margins, exception_names, strict=True)
    return [MetricEstimate(*metric_fields) for metric_fields in fields]


def _compute_values(
    metrics: list[ReportMetric], models: list[Predictions]
) -> tuple[np.ndarray, list[str | None]]:
    """Return values of shape (n_metrics, n_models), and each metric's exception name.

    A value is NaN if computing it raised.
    """
    values = np.full((len(metrics), len(models)), np.nan)
    exception_names: list[str | None] = [None] * len(metrics)
    for i, j in np.ndindex(values.shape):
        try:
            values[i, j] = float(metrics[i].compute(models[j]))
        except Exception as error:
            # A custom metric may need metadata that the report does not have.
            exception_names[i] = type(error).__name__
    return values, exception_names


def compute_calibration_curve(predictions: Predictions) -> np.ndarray | None:
    """Return the mean probability and the positive rate by decile, of shape (2, 10).

    Tied scores share a decile, so some deciles can be too small to disclose, and are
    NaN. Return None without labels, probabilities, a positive class or enough data.
    """
    positive = predictions.target.positive
    subset = predictions.subset
    if subset.data.lacks_labels:
        return None
    if positive is None or not hasattr(predictions.model, "predict_proba"):
        return None
    if len(subset) < _N_BINS * MIN_DISCLOSED_SAMPLES:
        return None
    probabilities = predictions.scores[:, positive]
    weights = subset.weights_or_ones
    bins = ((rankdata(probabilities) - 0.5) * _N_BINS // len(subset)).astype(int)
    predicted = np.bincount(bins, weights * probabilities, _N_BINS)
    observed = np.bincount(bins, weights * (subset.target == positive), _N_BINS)
    totals = np.bincount(bins, weights, _N_BINS)
    totals[np.bincount(bins, minlength=_N_BINS) < MIN_DISCLOSED_SAMPLES] = 0
    return safe_divide(np.array([predicted, observed]), totals)
