"""Fast paths of the bootstrap leave a bound unchanged, or widen it."""

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.naive_bayes import GaussianNB

from skfair_search import FairRandomSearchCV, certify, make_fairness_metric
from skfair_search._estimators.deployed_model import inspect_deployed_model
from skfair_search._metrics.bounds.holdout import Holdout
from skfair_search._metrics.bounds.pseudo_observations import (
    evaluate_with_counts,
    evaluate_with_samples,
    generate_pseudo_observations,
)
from skfair_search._metrics.metric import CountMetric
from skfair_search._metrics.registry import make_named_metrics
from skfair_search._metrics.scoring_context import ScoringContext

rng = np.random.default_rng(0)
GROUPS, Y = rng.choice(["a", "b", "c"], 900), rng.choice(["no", "yes"], 900)
X = rng.normal(size=(900, 1)) + (Y == "yes")[:, None]


def compute_error_disparity(y, y_pred, *, sensitive_features, sample_weight=None):
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    members = (sensitive_features == group for group in "abc")
    is_error = np.asarray(y) != y_pred
    return np.ptp([np.average(is_error[m], weights=weights[m]) for m in members])


def certify_bound(func, **params):
    metric = make_fairness_metric(func, greater_is_better=False, name="disparity")
    return (
        certify(
            GaussianNB().fit(X, Y),
            X,
            Y,
            sensitive_features=GROUPS,
            constraints={"disparity": 0.5},
            metrics=[metric],
            **params,
        )
        .constraints["disparity"]
        .bound
    )


def compute_unweighted(y, y_pred, *, sensitive_features):
    return compute_error_disparity(y, y_pred, sensitive_features=sensitive_features)


@pytest.mark.parametrize(
    "params",
    [{}, {"groups": np.arange(900) // 3}, {"sample_weight": rng.lognormal(size=900)}],
)
def test_a_metric_that_takes_weights_is_resampled_on_merged_samples(params):
    sizes = []

    def record_size(y, y_pred, **keywords):
        sizes.append(len(y))
        return compute_error_disparity(y, y_pred, **keywords)

    def reject_merged_samples(y, y_pred, **keywords):
        if len(y) < 100:
            raise ValueError("Too few samples.")
        return compute_error_disparity(y, y_pred, **keywords)

    assert certify_bound(record_size, **params) == pytest.approx(
        certify_bound(reject_merged_samples, **params)
    )
    assert sum(size > 12 for size in sizes) == 4 < 50 < len(sizes)


def test_a_metric_that_ignores_its_weights_gets_every_sample():
    def ignore_weights(y, y_pred, *, sensitive_features, sample_weight=None):
        return compute_error_disparity(y, y_pred, sensitive_features=sensitive_features)

    assert (
        certify_bound(ignore_weights)
        == certify_bound(compute_unweighted)
        == pytest.approx(certify_bound(compute_error_disparity))
    )


@pytest.mark.slow
def test_searched_thresholds_score_the_same_on_merged_samples():
    sizes = []

    def record_size(y, y_pred, **keywords):
        sizes.append(len(y))
        return compute_error_disparity(y, y_pred, **keywords)

    def compute_results(func):
        metric = make_fairness_metric(func, greater_is_better=False, name="disparity")
        search = FairRandomSearchCV(
            GaussianNB(), {}, n_iter=1, fairness=metric, threshold="search", cv=2
        )
        return search.fit(X, Y, sensitive_features=GROUPS).cv_results_[
            "mean_test_disparity"
        ]

    np.testing.assert_allclose(
        compute_results(record_size), compute_results(compute_unweighted)
    )
    assert sum(size > 12 for size in sizes) < len(sizes) / 5


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "name", ["equalized_odds_ratio", "f1_score_difference[1]", "f1_macro"]
)
def test_pseudo_observations_in_counts_equal_appended_samples(name, n_classes):
    rng = np.random.default_rng(0)
    y, people = rng.integers(n_classes, size=600), rng.integers(3, size=(600, 2))
    X, people = y[:, None] + rng.normal(size=(600, 1)), people.astype(object)
    people[:40, 0] = None
    deployed = inspect_deployed_model(GaussianNB().fit(X, y), None, compare=[0, 1])
    data = deployed.make_dataset(
        X, y, people, rng.lognormal(size=600), min_group_size=0
    )
    (metric,) = (m for m in make_named_metrics(name, data) if m.name == name)
    context = ScoringContext.from_deployed_model(deployed.model, data.as_subset())
    holdout = Holdout(context.subset, 0.95, None, 0)
    additions = list(generate_pseudo_observations(context, holdout, by_group=True))
    expected = evaluate_with_samples(metric.compute_estimate, context, additions)
    actual = evaluate_with_counts(metric.compute_from_counts, context, additions)
    assert isinstance(metric, CountMetric) and np.ptp(expected)
    np.testing.assert_allclose(actual, expected)


@pytest.mark.slow
def test_many_classes_are_not_paired_and_get_no_tighter_bound():
    y_train = np.repeat(np.arange(12), np.arange(12) * 6 + 8)
    noise = np.random.default_rng(0).normal(0, 0.3, (len(y_train), 2))
    X_train = np.c_[y_train % 4, y_train // 4] + noise
    # Classes 10 and 11 are never y_pred, so they change only the class count.
    X_train[y_train >= 10] += 5
    X, y = X_train[y_train < 10], y_train[y_train < 10]

    def certify_kappa(model):
        sizes = []

        def compute_kappa(y_true, y_pred):
            sizes.append(len(y_true))
            return cohen_kappa_score(y_true, y_pred, weights="linear")

        scoring = make_scorer(compute_kappa)
        certificate = certify(model, X, y, constraints={"score": 0.5}, scoring=scoring)
        return certificate.constraints["score"].bound, sum(n > len(y) for n in sizes)

    unpaired, n_unpaired = certify_kappa(GaussianNB().fit(X_train, y_train))
    paired, n_paired = certify_kappa(GaussianNB().fit(X, y))
    assert n_unpaired <= 3 * 10 < n_paired
    assert paired - 0.05 < unpaired <= paired
