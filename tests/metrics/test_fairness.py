import fairlearn.metrics as reference
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from skfair_search._data.dataset import Subset, check_dataset
from skfair_search._metrics.confusion.counts import (
    count_by_threshold,
    count_predictions,
)
from skfair_search._metrics.fairness.definitions import (
    FAIRNESS_NAMES,
    QUANTITIES,
    make_disparity_metric,
)
from skfair_search._metrics.performance.count_scores import make_count_score
from skfair_search._metrics.performance.dummy_scores import make_fixed_predictions

BASE_METRICS = {
    "precision_score": metrics.precision_score,
    "f1_score": metrics.f1_score,
    "roc_auc_score": metrics.roc_auc_score,
    "mean_absolute_error": metrics.mean_absolute_error,
    "mean_squared_error": metrics.mean_squared_error,
    "mean_prediction": reference.mean_prediction,
}
# fairlearn has no such metrics, so test_worst_attribute.py computes them.
NAMES = sorted(
    {*FAIRNESS_NAMES}
    - {
        "adverse_impact_ratio",
        "standardized_mean_difference",
        "prediction_distribution_difference",
    }
)
COUNT_NAMES = [n for n in NAMES if QUANTITIES[n.rpartition("_")[0]].rates]
seeds = st.integers(0, 2**16)


def make_subset(
    y, groups=None, weights=None, estimator_type="classifier", pos_label=None
):
    data = check_dataset(
        np.zeros((len(y), 1)),
        y,
        groups,
        weights,
        estimator_type=estimator_type,
        pos_label=pos_label,
        min_group_size=0,
    )
    return Subset(data, np.arange(len(y)))


def make_random_samples(seed, n_classes=2):
    """Return samples with every (group, true, predicted) triple, so rates exist."""
    rng = np.random.default_rng(seed)
    shape = (rng.integers(2, 5), n_classes, n_classes)
    extra = rng.integers(shape, size=(rng.integers(60), 3)).T
    groups, y, y_pred = np.hstack([np.indices(shape).reshape(3, -1), extra])
    return y, y_pred, groups, rng.uniform(0.1, 3, len(y)) if seed % 2 else None


def compute_with_fairlearn(name, y, y_pred, groups, weights):
    base, _, form = name.rpartition("_")
    func = getattr(reference, name, None) or reference.make_derived_metric(
        metric=BASE_METRICS[base], transform=form
    )
    return func(y, y_pred, sensitive_features=groups, sample_weight=weights)


def compute_from_counts(name, subset, y_pred):
    counts = count_predictions(subset, np.array([y_pred]))
    metric = make_disparity_metric(name, subset.data.target)
    return metric.compute_from_counts(counts)[0]


@pytest.mark.parametrize("name", COUNT_NAMES)
@settings(max_examples=6)
@given(seeds)
@pytest.mark.slow
def test_count_metrics_equal_fairlearn(name, seed):
    y, y_pred, groups, weights = make_random_samples(seed)
    expected = compute_with_fairlearn(name, y, y_pred, groups, weights)
    assert compute_from_counts(
        name, make_subset(y, groups, weights), y_pred
    ) == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", sorted(set(NAMES) - {*COUNT_NAMES, "calibration_difference"})
)
@settings(max_examples=6)
@given(seeds)
def test_score_and_regression_metrics_equal_fairlearn(name, seed):
    y, y_pred, groups, weights = make_random_samples(seed)
    scores = y_pred + np.random.default_rng(seed).integers(3, size=len(y)) / 2
    is_auc = name.startswith("roc_auc")
    subset = make_subset(y, groups, weights, "classifier" if is_auc else "regressor")
    metric = make_disparity_metric(name, subset.data.target)
    class_scores = np.column_stack([-scores, scores])
    model = (
        make_fixed_predictions(subset, y, class_scores)
        if is_auc
        else make_fixed_predictions(subset, scores)
    )
    expected = compute_with_fairlearn(name, y, scores, groups, weights)
    assert metric.compute_value(model)[0] == pytest.approx(expected)


def test_calibration_difference_has_its_closed_form():
    y, groups = np.array([1, 0, 0, 0] * 2), list("aaaabbbb")
    probabilities = np.repeat([0.25, 0.65], 4)
    subset = make_subset(y, groups)
    metric = make_disparity_metric("calibration_difference", subset.data.target)
    model = make_fixed_predictions(
        subset, y, np.column_stack([1 - probabilities, probabilities])
    )
    assert metric.compute_value(model)[0] == pytest.approx(0.4)


@pytest.mark.parametrize("name", ["equalized_odds_difference", "f1_score_ratio"])
@settings(max_examples=4)
@given(seeds)
@pytest.mark.slow
def test_multiclass_is_the_worst_class_or_the_positive_one(name, seed):
    y, y_pred, groups, weights = make_random_samples(seed, n_classes=3)
    by_class = [
        compute_with_fairlearn(name, (y == k) * 1, (y_pred == k) * 1, groups, weights)
        for k in range(3)
    ]
    worst = min(by_class) if name.endswith("ratio") else max(by_class)
    assert compute_from_counts(
        name, make_subset(y, groups, weights), y_pred
    ) == pytest.approx(worst)
    assert compute_from_counts(
        name, make_subset(y, groups, weights, pos_label=2), y_pred
    ) == pytest.approx(by_class[2])


def test_a_group_with_no_positives_is_excluded_not_zero():
    subset = make_subset([1, 1, 1, 1, 0, 0], list("aabbcc"))
    assert (
        compute_from_counts("true_positive_rate_ratio", subset, [1, 1, 1, 0, 0, 0])
        == 0.5
    )
    assert np.isnan(
        compute_from_counts("false_positive_rate_ratio", subset, [1, 1, 1, 0, 0, 0])
    )


def test_rates_that_are_all_zero_have_the_ratio_one():
    assert (
        compute_from_counts(
            "selection_rate_ratio", make_subset([0, 1, 0, 1], list("aabb")), [0] * 4
        )
        == 1
    )


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "name",
    [
        "accuracy",
        "balanced_accuracy",
        "matthews_corrcoef",
        "f1_micro",
        "f1_macro",
        "precision_weighted",
        "recall_macro",
        "jaccard_macro",
    ],
)
@settings(max_examples=5)
@given(seeds)
def test_count_scores_equal_scikit_learn(name, n_classes, seed):
    y, y_pred, _, weights = make_random_samples(seed, n_classes)
    scorer, subset = metrics.get_scorer(name), make_subset(y, weights=weights)
    score = make_count_score(
        name, scorer._score_func.__name__, scorer._kwargs, subset.data.target
    )
    expected = scorer._score_func(y, y_pred, sample_weight=weights, **scorer._kwargs)
    counts = count_predictions(subset, y_pred[None])
    assert score.compute_from_counts(counts)[0] == pytest.approx(expected)


@given(seeds, st.sampled_from([0, 1]))
def test_counts_at_many_thresholds_equal_counts_of_their_predictions(seed, positive):
    y, _, groups, weights = make_random_samples(seed)
    scores = np.random.default_rng(seed).integers(6, size=len(y)) / 5
    subset = make_subset(y, groups, weights, pos_label=positive)
    thresholds = np.array([0, 0.2, 0.5, 1, 2])
    y_pred = np.where(scores >= thresholds[:, None], positive, 1 - positive)
    np.testing.assert_allclose(
        count_by_threshold(subset, scores, thresholds),
        count_predictions(subset, y_pred),
    )
