"""Per-group estimates of rates, errors and score metrics, with intervals."""

import warnings
from dataclasses import replace

import numpy as np

from skfair_search._data.target import Target
from skfair_search._estimators.class_scores import SCORE_METHODS
from skfair_search._metrics.confusion.counts import FN, FP, TN, TP, count_predictions
from skfair_search._metrics.confusion.rates import SELECTION_RATE, Rate, encode_outcomes
from skfair_search._metrics.fairness.definitions import QUANTITIES
from skfair_search._metrics.group_statistics import compute_placement_values
from skfair_search._metrics.predictions import Predictions
from skfair_search._reporting.audit.audit_data import AuditData
from skfair_search._reporting.audit.group_estimate import GroupEstimate
from skfair_search._stats.arrays import safe_divide
from skfair_search._stats.binomial import compute_rate_bounds
from skfair_search._stats.calibration import N_CALIBRATION_BINS, assign_calibration_bins
from skfair_search._stats.means import compute_kish_size

ACCURACY = "accuracy_score"
MEAN_PREDICTION = "mean_prediction"
FAVORABLE_RATE = "favorable_rate"
ROC_AUC = "roc_auc_score"
CALIBRATION = "calibration"
CALIBRATION_DIFFERENCE = "calibration_difference"
SCORING_RATE = "scoring_rate"
LABEL_FREE_METRICS = ("selection_rate", FAVORABLE_RATE, SCORING_RATE, MEAN_PREDICTION)
_CLASS_RATES = {"base_rate": Rate((TP, FN), (TP, FP, FN, TN))} | {
    name: QUANTITIES[name].rates[0]
    for name in (
        "selection_rate",
        "true_positive_rate",
        "false_positive_rate",
        "false_negative_rate",
        "true_negative_rate",
        "precision_score",
        "f1_score",
    )
}


def estimate_prediction_metrics(
    samples: AuditData, y_pred: np.ndarray, confidence: float
) -> list[GroupEstimate]:
    """Estimate per-group rates from class codes, or errors from regression values."""
    if samples.data.target.is_classification:
        return _estimate_rates(samples, y_pred, confidence)
    errors = y_pred - samples.data.as_subset().target
    values_by_name = {
        "mean_absolute_error": np.abs(errors),
        "mean_squared_error": errors**2,
        MEAN_PREDICTION: y_pred,
    }
    return [
        _make_bootstrap_estimate(
            samples, name, None, samples.bootstrap.compute_means(values), confidence
        )
        for name, values in values_by_name.items()
    ]


def estimate_score_metrics(
    samples: AuditData, predictions: Predictions, confidence: float
) -> list[GroupEstimate]:
    """Estimate the per-group threshold-free metrics that the model's outputs allow."""
    target = samples.data.target
    if target.is_regression:
        return [_estimate_scoring_rate(samples, predictions.predictions[0], confidence)]
    if not any(hasattr(predictions.model, method) for method in SCORE_METHODS):
        return []
    y_true = predictions.subset.target
    scores = predictions.scores
    estimates = [
        _estimate_auc(samples, label, y_true == code, scores[:, code], confidence)
        for code, label in get_audited_classes(target).items()
    ]
    estimates += estimate_calibration_errors(samples, predictions, confidence)
    code = target.positive if target.favorable is None else target.favorable
    if code is not None:
        estimates.append(_estimate_scoring_rate(samples, scores[:, code], confidence))
    return estimates


def estimate_calibration_errors(
    samples: AuditData, predictions: Predictions, confidence: float
) -> list[GroupEstimate]:
    """Estimate each audited class's calibration error; [] without `predict_proba`.

    Noise biases that error upward, so a percentile interval would be wrong. The margin
    is instead a quantile of the bins' summed absolute errors, which bounds its error.
    """
    if not hasattr(predictions.model, "predict_proba"):
        return []
    bootstrap = samples.bootstrap
    estimates = []
    for code, label in get_audited_classes(samples.data.target).items():
        probabilities = predictions.scores[:, code]
        sums = bootstrap.sum_by_bin(
            probabilities - (predictions.subset.target == code),
            assign_calibration_bins(probabilities),
            N_CALIBRATION_BINS,
        )
        residuals = safe_divide(sums, bootstrap.total_weights)
        value = np.abs(residuals[0]).sum(axis=-1)
        deviations = np.abs(residuals[1:] - residuals[0]).sum(axis=-1)
        (margin,) = _compute_quantiles(deviations, [confidence])
        low = np.maximum(value - margin, 0)
        estimates.append(GroupEstimate(CALIBRATION, label, value, low, value + margin))
    return estimates


def get_audited_classes(target: Target) -> dict[int, str | None]:
    """Return the labels of all classes by code, or `{positive_code: None}`."""
    if target.positive is not None:
        return {target.positive: None}
    return {code: str(target.get_label(code)) for code in range(target.n_classes)}


def estimate_proportion(
    samples: AuditData,
    name: str,
    is_success: np.ndarray,
    is_trial: np.ndarray | bool,
    confidence: float,
) -> GroupEstimate:
    """Estimate each group's rate of `is_success` among its `is_trial` samples."""
    groups = samples.data.groups
    bootstrap = samples.make_bootstrap(is_trial)
    # The linear estimate of a proportion can be outside [0, 1].
    proportions = bootstrap.compute_means(is_success).clip(0, 1)
    value = proportions[0]
    trials = groups.sum_by_group(samples.weights * is_trial)
    squared_weights = groups.sum_by_group(samples.weights**2 * is_trial)
    successes = np.nan_to_num(value) * trials
    interval = _compute_exact_interval(successes, trials, squared_weights, confidence)
    if not samples.needs_bootstrap:
        return GroupEstimate(name, None, value, *interval)
    n_clusters = bootstrap.count_effective_clusters()
    interval = _allow_for_unseen_clusters(value, interval, n_clusters, confidence)
    estimate = GroupEstimate(name, None, value, *interval)
    return _widen_interval(estimate, proportions[1:], confidence)


def _compute_exact_interval(
    successes: np.ndarray,
    trials: np.ndarray,
    squared_weights: np.ndarray,
    confidence: float,
) -> np.ndarray:
    """Return two-sided Clopper-Pearson intervals from per-group sums of weights.

    Weighted samples count as Kish's effective sample size, rounded conservatively.
    """
    n_trials = np.floor(compute_kish_size(trials, squared_weights).round(6))
    n_successes = (safe_divide(successes, trials, empty=0.0) * n_trials).round(6)
    one_sided_confidence = (1 + confidence) / 2
    low, _ = compute_rate_bounds(np.floor(n_successes), n_trials, one_sided_confidence)
    _, high = compute_rate_bounds(np.ceil(n_successes), n_trials, one_sided_confidence)
    return np.where(trials > 0, [low, high], np.nan)


def _estimate_rates(
    samples: AuditData, y_pred: np.ndarray, confidence: float
) -> list[GroupEstimate]:
    """Estimate each group's accuracy, favorable rate and one-vs-rest rates."""
    target = samples.data.target
    # Each entry is a name, a class label, a rate and a class code.
    rates: list[tuple[str, str | None, Rate, int]] = [
        (ACCURACY, None, QUANTITIES[ACCURACY].rates[0], 0)
    ]
    if target.favorable is not None:
        rates.append((FAVORABLE_RATE, None, SELECTION_RATE, target.favorable))
    for code, label in get_audited_classes(target).items():
        rates += [(name, label, rate, code) for name, rate in _CLASS_RATES.items()]

    def count_outcomes(weights: np.ndarray) -> np.ndarray:
        """Return the confusion counts by group under `weights`, clipped at 0."""
        subset = replace(samples.data.as_subset(), weight_override=weights)
        # The linear estimate of a count can be negative.
        return count_predictions(subset, y_pred[None])[0].clip(min=0)

    counts = count_outcomes(samples.weights)
    squared_weights = count_outcomes(samples.weights**2)
    estimates = []
    for name, label, rate, code in rates:
        successes, trials = (term[:, code] for term in rate.compute_terms(counts))
        squares = rate.compute_terms(squared_weights)[1][:, code]
        interval = _compute_exact_interval(successes, trials, squares, confidence)
        replicates = None
        if samples.needs_bootstrap:
            replicates, n_clusters = _resample_rate(samples, rate, code, y_pred)
            proportion = safe_divide(successes, trials)
            interval = _allow_for_unseen_clusters(
                proportion, interval, n_clusters, confidence
            )
        value = rate.compute_value(successes, trials)
        estimate = GroupEstimate(name, label, value, *rate.from_proportion(interval))
        if replicates is not None:
            estimate = _widen_interval(estimate, replicates, confidence)
        estimates.append(estimate)
    return estimates


def _resample_rate(
    samples: AuditData, rate: Rate, code: int, y_pred: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the replicates of a class's `rate`, and its effective cluster counts."""
    outcomes = encode_outcomes(rate, code, samples.data.as_subset().target, y_pred)
    counts = samples.bootstrap.sum_by_bin(1.0, outcomes, 4)[1:].clip(min=0)
    replicates = rate.compute_value(*rate.compute_terms(counts[..., None, :]))
    is_trial = np.isin(outcomes, rate.trials)
    return replicates[..., 0], samples.bootstrap.count_effective_clusters(is_trial)


def _estimate_scoring_rate(
    samples: AuditData, scores: np.ndarray, confidence: float
) -> GroupEstimate:
    """Estimate the fraction of each group that scores above the overall median."""
    median = np.quantile(scores, 0.5, weights=samples.weights, method="inverted_cdf")
    is_above = scores > median
    return estimate_proportion(samples, SCORING_RATE, is_above, True, confidence)


def _estimate_auc(
    samples: AuditData,
    class_label: str | None,
    y_true: np.ndarray,
    scores: np.ndarray,
    confidence: float,
) -> GroupEstimate:
    """Estimate each group's ROC AUC, with a bootstrap of DeLong's placement values."""
    bootstrap = samples.bootstrap
    placements = [
        compute_placement_values(y_true[indices], scores[indices], weights)
        for indices, weights in bootstrap.members
    ]
    sums = bootstrap.sum_member_values(placements, y_true, 2)
    means = safe_divide(sums, bootstrap.sum_by_bin(1.0, y_true, 2))
    # Either class's mean is the AUC, whose error is the sum of the two means' errors.
    values = means.sum(axis=-1) - means[0, :, 0]
    values[1:] = values[1:].clip(0, 1)
    estimate = _make_bootstrap_estimate(
        samples, ROC_AUC, class_label, values, confidence
    )
    n_clusters = np.minimum(*map(bootstrap.count_effective_clusters, (y_true, ~y_true)))
    interval = np.array([estimate.low, estimate.high])
    low, high = _allow_for_unseen_clusters(values[0], interval, n_clusters, confidence)
    return replace(estimate, low=low, high=high)


def _make_bootstrap_estimate(
    samples: AuditData,
    name: str,
    class_label: str | None,
    values: np.ndarray,
    confidence: float,
) -> GroupEstimate:
    """Return the estimate `values[0]`, with the replicates `values[1:]`."""
    # The interval is undefined for a group of one sample.
    bound = np.where(samples.sum_by_group(samples.weights > 0) > 1, values[0], np.nan)
    estimate = GroupEstimate(name, class_label, values[0], bound, bound)
    return _widen_interval(estimate, values[1:], confidence)


def _allow_for_unseen_clusters(
    proportion: np.ndarray,
    interval: np.ndarray,
    n_clusters: np.ndarray,
    confidence: float,
) -> np.ndarray:
    """Extend `interval` to allow for clusters of a kind that no sample came from.

    A bootstrap has no variance at a proportion of 0 or 1. But a fraction of the
    population may be missed by all `n_clusters`, and have any proportion. At 0 or 1,
    the result is the Clopper-Pearson interval with one trial per cluster.
    """
    exponent = safe_divide(1, n_clusters, np.inf)
    seen_fraction: np.ndarray = ((1 - confidence) / 2) ** exponent
    seen_part: np.ndarray = seen_fraction * proportion
    widened = interval.copy()
    widened[0] = np.minimum(interval[0], seen_part)
    widened[1] = np.maximum(interval[1], seen_part + 1 - seen_fraction)
    return widened


def _widen_interval(
    estimate: GroupEstimate, replicates: np.ndarray, confidence: float
) -> GroupEstimate:
    """Extend the interval of `estimate` to cover the percentile bootstrap interval."""
    levels = [(1 - confidence) / 2, (1 + confidence) / 2]
    low, high = _compute_quantiles(replicates, levels)
    low = np.minimum(estimate.low, low)
    high = np.maximum(estimate.high, high)
    return replace(estimate, low=low, high=high, replicates=replicates)


def _compute_quantiles(replicates: np.ndarray, levels: list[float]) -> np.ndarray:
    """Return the quantiles at `levels` along the first axis, ignoring NaN."""
    # NumPy warns of all-NaN slices, which groups without samples produce.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanquantile(replicates, levels, axis=0)
