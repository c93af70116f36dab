"""The performance and fairness metrics that the report computes on all its samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import get_routing_for_object

from skfair_search._data.dataset import Dataset
from skfair_search._estimators.class_scores import SCORE_METHODS
from skfair_search._metrics.confusion.sparse_counts import unpack_counts
from skfair_search._metrics.fairness.definitions import (
    make_disparity_metric,
)
from skfair_search._metrics.group_statistics import (
    Terms,
    compute_auc_terms,
    compute_calibration_terms,
    compute_dense_ranks,
    compute_squared_error_terms,
)
from skfair_search._metrics.metric import Metric
from skfair_search._metrics.performance.count_scores import NAMED_RATES
from skfair_search._metrics.performance.scoring import make_scorer_metric
from skfair_search._metrics.predictions import Predictions
from skfair_search._reporting.audit.group_metrics import (
    LABEL_FREE_METRICS,
    get_audited_classes,
)
from skfair_search._reporting.html.group_tables import MIN_DISCLOSED_SAMPLES
from skfair_search._reporting.html.report_settings import ReportSettings
from skfair_search._stats.arrays import compute_nanmean, safe_divide


@dataclass(frozen=True)
class ReportMetric:
    """A named function of a model's predictions, with a `note` to display beside it.

    `sign` is 1 if higher is better, -1 if lower is, and 0 if neither is. Values above
    `ceiling` are no better than `ceiling`. `attribute` is the title of the compared
    attribute, if `compare` names any.
    """

    name: str
    note: str
    sign: int
    compute: Callable[[Predictions], Any]
    ceiling: float = np.inf
    attribute: str | None = None


def make_performance_metrics(
    settings: ReportSettings, data: Dataset, model: Any
) -> list[ReportMetric]:
    """Return the scorers, then the task's default metrics that are not among them."""
    others = list(_make_default_metrics(data, model))
    if data.lacks_labels:
        return [metric for metric in others if metric.name in LABEL_FREE_METRICS]
    scorers = list(_make_scorer_metrics(settings, data, model))
    others += [
        ReportMetric(name, note, sign, partial(_compute_rate, name))
        for name, (note, sign) in _OPERATING_RATES.items()
        if name in settings.rates
    ]
    return scorers + [
        metric for metric in others if metric.name not in settings.scorers
    ]


def make_fairness_metrics(
    settings: ReportSettings, data: Dataset, min_group_size: int
) -> Iterator[ReportMetric]:
    """Yield each fairness metric that `data` allows, for each attribute."""
    attributes = [
        a.drop_small_groups(min_group_size) for a in data.sensitive.attributes
    ]
    for name, custom_metric in settings.fairness.items():
        for groups in attributes:
            if not groups.names or (custom_metric and groups.estimator):
                continue
            if groups.count_samples().min() < MIN_DISCLOSED_SAMPLES:
                continue
            metric = custom_metric or make_disparity_metric(
                name, data.target, groups.reference_code
            )
            if data.lacks_labels and metric.needs_labels:
                continue
            sensitive = replace(data.sensitive, attributes=(groups,))
            compute = partial(_apply_metric, metric, replace(data, sensitive=sensitive))
            yield ReportMetric(
                name, "", metric.sign, compute, metric.ceiling, groups.title
            )


def _apply_metric(metric: Metric, data: Dataset, predictions: Predictions) -> float:
    """Compute `metric` on `predictions`, with the sensitive attributes of `data`."""
    subset = replace(predictions.subset, data=data)
    return metric.compute_value(replace(predictions, subset=subset))[0]


def _make_scorer_metrics(
    settings: ReportSettings, data: Dataset, model: Any
) -> Iterator[ReportMetric]:
    """Yield the scorers, with the weights and groups that they request."""
    metadata = {
        "sample_weight": data.weights,
        "sensitive_features": data.sensitive.values,
    }
    available = [name for name, value in metadata.items() if value is not None]
    for name, scorer in settings.scorers.items():
        requested = get_routing_for_object(scorer).consumes("score", available)
        params = {param: metadata[param] for param in requested}
        metric = make_scorer_metric(
            name, scorer, data, params or None, [model], settings.score_key
        )
        compute = partial(_apply_metric, metric, data)
        yield ReportMetric(name, "", 1, compute)


def _make_default_metrics(data: Dataset, model: Any) -> Iterator[ReportMetric]:
    """Yield the standard metrics of the task that the model's outputs allow."""
    target = data.target
    if target.is_regression:
        for name, (note, sign, loss) in _REGRESSION_METRICS.items():
            yield ReportMetric(name, note, sign, partial(_compute_mean_loss, loss))
    if not target.is_classification:
        return
    is_macro = target.n_classes > 2 and target.positive is None
    suffix = "; mean over the classes" if is_macro else ""
    for name, (note, sign, methods, statistic) in _SCORE_METRICS.items():
        if any(hasattr(model, method) for method in methods):
            compute = partial(_compute_macro_average, statistic, methods)
            yield ReportMetric(name, note + suffix, sign, compute)
    if target.positive is not None:
        name = "selection_rate"
        note = f"the fraction predicted as “{target.get_label(target.positive)}”"
        yield ReportMetric(name, note, 0, partial(_compute_rate, name))


def _compute_mean_loss(loss: Callable, predictions: Predictions) -> float:
    """Return the weighted mean of `loss(y_pred - y_true)`, for a regressor."""
    errors = predictions.predictions[0] - predictions.subset.target
    return np.average(loss(errors), weights=predictions.subset.weights)


def _compute_rate(name: str, predictions: Predictions) -> Any:
    """Return the rate `NAMED_RATES[name]` of the positive class."""
    rate = NAMED_RATES[name]
    counts = unpack_counts(predictions.counts)[0].sum(axis=0)
    return rate.compute_value(*rate.compute_terms(counts))[predictions.target.positive]


def _compute_macro_average(
    statistic: Callable, methods: tuple[str, ...], predictions: Predictions
) -> Any:
    """Average a one-vs-rest `statistic`; NaN if the model has none of `methods`."""
    if not any(hasattr(predictions.model, method) for method in methods):
        return np.nan
    y_true = predictions.subset.target
    weights = predictions.subset.weights_or_ones
    terms = [
        statistic(y_true == code, predictions.scores[:, code], weights)
        for code in get_audited_classes(predictions.target)
    ]
    return compute_nanmean(safe_divide(*np.transpose(terms)))


def _compute_ks_terms(
    y_true: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> Terms:
    """Return the two classes' Kolmogorov-Smirnov distance as (numerator, divisor)."""
    ranks = compute_dense_ranks(scores)
    positives = np.bincount(ranks, weights * y_true).cumsum()
    negatives = np.bincount(ranks, weights * ~y_true).cumsum()
    distances = np.abs(positives * negatives[-1] - negatives * positives[-1])
    return distances.max(), positives[-1] * negatives[-1]


# These tables give each metric's note and sign, and then how to compute it.
_OPERATING_RATES = {
    "fpr": ("of the truly negative, the fraction selected", -1),
    "tpr": ("of the truly positive, the fraction selected", 1),
}
_REGRESSION_METRICS: dict[str, tuple[str, int, Callable]] = {
    "mean absolute error": ("", -1, np.abs),
    "mean squared error": ("", -1, np.square),
    "mean error": ("calibration: predicted minus observed", 0, np.positive),
}
_SCORE_METRICS: dict[str, tuple[str, int, tuple[str, ...], Callable]] = {
    "roc_auc": ("AUC: how well scores rank cases", 1, SCORE_METHODS, compute_auc_terms),
    "KS": ("the best separation by a threshold", 1, SCORE_METHODS, _compute_ks_terms),
    "calibration error": (
        "how far probabilities are from frequencies, in ten bins",
        -1,
        ("predict_proba",),
        compute_calibration_terms,
    ),
    "Brier score": (
        "the mean squared error of probabilities",
        -1,
        ("predict_proba",),
        compute_squared_error_terms,
    ),
}
