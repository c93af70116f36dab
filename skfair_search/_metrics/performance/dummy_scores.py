"""Scores of dummy and perfect predictors, and detection of degenerate scorers."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial

import numpy as np
import pandas as pd

from skfair_search._data.dataset import MAX_CLASSES, Dataset, Subset
from skfair_search._data.sensitive.sensitive_features import SensitiveFeatures
from skfair_search._data.target import Target
from skfair_search._metrics.confusion.counts import count_by_rule
from skfair_search._metrics.metric import CountMetric, Metric
from skfair_search._metrics.precomputed_model import PrecomputedModel
from skfair_search._metrics.predictions import Predictions, encode_one_hot
from skfair_search._stats.arrays import compute_nanmean
from skfair_search._utils.sklearn_compat import _PassthroughScorer

# This many samples per class suffice to detect a degenerate optimum.
_N_SAMPLES_PER_CLASS = 50
# With more than `MAX_CLASSES` classes, only the most frequent are tried as constants.
_N_FREQUENT_CLASSES = 10


class Optimum(StrEnum):
    """Which trivial predictions score as well as perfect ones. The values are saved."""

    #: Predicting almost no positives, as for precision.
    ALL_NEGATIVE = "nobody"
    #: Predicting almost only positives, as for recall.
    ALL_POSITIVE = "everybody"
    #: Neither of the two, as for the F1 score.
    NON_DEGENERATE = "neither"
    #: Both, because the scorer ignores the predicted labels.
    ANY = "any"
    #: The scorer cannot be evaluated without the real model.
    UNKNOWN = "unknown"


def make_fixed_predictions(
    subset: Subset, values: np.ndarray, probabilities: np.ndarray | None = None
) -> Predictions:
    """Return the `Predictions` of a model that predicts `values` on `subset`.

    For a classifier, `values` are class codes, and `probabilities` defaults to the
    one-hot encoding of the true classes.
    """
    target = subset.data.target
    methods = ["predict", "predict_proba"] if target.is_classification else ["predict"]

    def get_response(method: str) -> np.ndarray | None:
        """Return the fixed output of `method`, or None if it is not in `methods`."""
        if method not in methods:
            return None
        if method == "predict":
            return values if target.classes is None else target.classes[values]
        if probabilities is None:
            return encode_one_hot(subset.target, target.n_classes)
        return probabilities

    model = PrecomputedModel(get_response, methods, target.classes)
    return Predictions(model, get_response, subset, lambda: subset.X, lambda: model)


def compute_dummy_score(
    metric: Metric, validations: list[Subset], operating_point: dict[str, float]
) -> float:
    """Return the mean validation score of the best dummy predictor; NaN if unknown.

    With an `operating_point`, the dummy predicts positive at that rate in every class.
    """
    if validations[0].target is None:
        return np.nan
    scores = [_score_dummies(metric, subset, operating_point) for subset in validations]
    return float(np.fmax.reduce(compute_nanmean(np.transpose(scores))))


def compute_perfect_score(metric: Metric, subset: Subset) -> float:
    """Return the score of predicting the true targets; NaN if unknown."""
    if subset.target is None:
        return np.nan
    return _score_fixed_predictions(metric, subset, subset.target)


def detect_degenerate_optimum(metric: Metric, data: Dataset) -> Optimum | None:
    """Return which trivial predictions score as well as perfect ones under `metric`.

    The result is None unless `metric` is a classification score.
    """
    target = data.target
    if not (metric.is_score and target.is_classification):
        return None
    if not metric.depends_on_cut:
        return Optimum.ANY
    whole = data.as_subset()
    codes = np.where(whole.weights_or_ones > 0, whole.target, -1)
    rank_in_class = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    indices = np.flatnonzero((codes >= 0) & (rank_in_class < _N_SAMPLES_PER_CLASS))
    subset = whole.take(indices[np.argsort(codes[indices], kind="stable")])
    positive, y_true = target.scored_class, subset.target
    is_positive = y_true == positive
    if min(is_positive.sum(), (~is_positive).sum()) < 2:
        return Optimum.NON_DEGENERATE
    # Each extreme keeps one sample of the other class, so that no rate is undefined.
    all_negative = np.where(is_positive, (positive + 1) % target.n_classes, y_true)
    all_negative[np.argmax(is_positive)] = positive
    all_positive = np.full(len(y_true), positive)
    all_positive[np.argmin(is_positive)] = y_true[np.argmin(is_positive)]
    scores = [
        metric.sign * _score_fixed_predictions(metric, subset, y_pred)
        for y_pred in (y_true, all_negative, all_positive)
    ]
    if np.isnan(scores).all():
        return Optimum.UNKNOWN
    negative_is_optimal, positive_is_optimal = np.array(scores[1:]) >= scores[0] - 1e-12
    if negative_is_optimal:
        return Optimum.ANY if positive_is_optimal else Optimum.ALL_NEGATIVE
    return Optimum.ALL_POSITIVE if positive_is_optimal else Optimum.NON_DEGENERATE


def compute_target_spread(validations: Sequence[Subset], power: int) -> float:
    """Return the best constant's MAE (`power=1`) or MSE (`power=2`); 1 if that is 0."""
    errors = []
    for subset in validations:
        residuals = subset.target - _compute_median_and_mean(subset)[power - 1]
        errors.append(np.average(np.abs(residuals) ** power, weights=subset.weights))
    return float(np.mean(errors)) or 1.0


def _score_dummies(
    metric: Metric, subset: Subset, operating_point: dict[str, float]
) -> list[float]:
    """Return the score of each dummy predictor on `subset`.

    For regression, the dummies predict the median and the mean. For classification,
    each predicts one constant class. With an `operating_point`, ``{rate_name: rate}``,
    a single dummy instead predicts positive for that fraction of each class.
    """
    target, n_samples = subset.data.target, len(subset)
    score = partial(_score_fixed_predictions, metric, subset)
    if target.is_regression:
        return [score(np.full(n_samples, c)) for c in _compute_median_and_mean(subset)]
    if not operating_point and isinstance(metric, CountMetric):
        return _score_constants_from_counts(metric, subset)
    totals = np.bincount(subset.target, subset.weights, target.n_classes)
    priors = np.broadcast_to(totals / (totals.sum() or 1), (n_samples, len(totals)))
    if not operating_point:
        codes = _list_constant_classes(target) if metric.depends_on_cut else [0]
        return [score(np.full(n_samples, code), priors) for code in codes]
    # Spread the positive predictions evenly over the samples, sorted by class.
    (rate,) = operating_point.values()
    is_selected = np.empty(n_samples, dtype=bool)
    order = np.argsort(subset.target, kind="stable")
    is_selected[order] = np.diff(np.round(np.arange(n_samples + 1) * rate)) > 0
    positive = target.scored_class
    return [score(np.where(is_selected, positive, 1 - positive), priors)]


def _score_constants_from_counts(metric: CountMetric, subset: Subset) -> list[float]:
    """Return each constant classifier's score, using one weighted sample per class."""
    codes, first = np.unique(subset.target, return_index=True)
    weights = np.bincount(subset.target, subset.weights_or_ones)[codes]
    data = replace(
        subset.data, sensitive=SensitiveFeatures.make_empty(len(subset.data))
    )
    merged = Subset(data, subset.indices[first], None, weights)
    y_preds = (np.full(len(merged), c) for c in _list_constant_classes(data.target))
    tables = count_by_rule(merged, y_preds)
    return [float(metric.compute_from_counts(counts)) for counts in tables]


def _list_constant_classes(target: Target) -> Sequence[int]:
    """Return the class codes to try as constant predictions."""
    if target.n_classes <= MAX_CLASSES:
        return range(target.n_classes)
    assert target.values is not None
    by_frequency = np.argsort(-np.bincount(target.values), kind="stable")
    return [target.scored_class, *by_frequency[:_N_FREQUENT_CLASSES]]


def _compute_median_and_mean(subset: Subset) -> tuple[float, float]:
    """Return the weighted median and the weighted mean of the target."""
    order = np.argsort(subset.target)
    weights = subset.weights_or_ones
    half = np.searchsorted(weights[order].cumsum(), weights.sum() / 2)
    return subset.target[order[half]], float(np.average(subset.target, weights=weights))


def _score_fixed_predictions(
    metric: Metric,
    subset: Subset,
    values: np.ndarray,
    probabilities: np.ndarray | None = None,
) -> float:
    """Return `metric` for a model that predicts `values`; NaN if it needs a real one.

    `probabilities` default to perfect ones: the one-hot encoding of the true classes.
    """
    if isinstance(getattr(metric, "scorer", None), _PassthroughScorer):
        # The estimator's `score` method can compute anything.
        return np.nan
    predictions = make_fixed_predictions(subset, values, probabilities)
    with warnings.catch_warnings(action="ignore"):
        try:
            return float(metric.compute_value(predictions)[0])
        except Exception:
            # The scorer reads attributes that `PrecomputedModel` lacks.
            return np.nan
