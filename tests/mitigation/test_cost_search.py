"""The cost search: its number of fits, its targets, soft labels and many classes."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from skfair_search import (
    FairGridSearchCV,
    MitigatedClassifier,
    to_sklearn,
    write_report,
)
from skfair_search._study.study import Study
from tests.support import every_search, make_biased_data, make_small_search

RATIO, DIFFERENCE = "demographic_parity_ratio", "demographic_parity_difference"
SOFT_COSTS = {"a": {0: {0: 0.8, 1: 0.2}}, "b": {1: {0: 0.5, 1: 1.5}, 0: -0.25}}
THREE_CLASSES = make_biased_data(3000, n_classes=3)
NEW_THREE_CLASSES = make_biased_data(20_000, seed=1, n_classes=3)


class CountingClassifier(LogisticRegression):
    n_fits = 0

    def fit(self, X, y, sample_weight=None):
        CountingClassifier.n_fits += 1
        return super().fit(X, y, sample_weight)


def fit_search(data, estimator=None, **params):
    settings = {"cv": 3, "mitigate": True, "error_score": "raise", "random_state": 0}
    estimator = LogisticRegression() if estimator is None else estimator
    search = FairGridSearchCV(estimator, {}, **settings | params)
    return search.fit(data[0], data[1], sensitive_features=data[2])


def compute_class_rates(model, data):
    """Return the rate of each predicted class (columns) in each group (rows)."""
    return pd.crosstab(data[2], model.predict(data[0]), normalize="index").to_numpy()


def compute_difference(model, data):
    return np.ptp(compute_class_rates(model, data), axis=0).max()


def compute_ratio(model, data):
    rates = compute_class_rates(model, data)[:, 1]
    return rates.min() / rates.max()


@pytest.mark.parametrize(
    ("params", "max_results"),
    [
        ({}, 6),
        ({"constraints": {RATIO: 0.8}, "confidence": None}, 6),
        pytest.param({"max_loss": 0.02}, 5, marks=pytest.mark.slow),
    ],
)
def test_five_folds_take_at_most_forty_more_fits(params, max_results):
    CountingClassifier.n_fits = 0
    data = make_biased_data(2000)
    search = fit_search(
        data, CountingClassifier(), fairness=RATIO, cv=5, refit=False, **params
    )
    assert CountingClassifier.n_fits <= 5 + 40
    assert 1 < len(search.cv_results_["params"]) <= 1 + max_results


@pytest.mark.slow
def test_max_loss_is_nearly_used_up():
    search = fit_search(make_biased_data(6000), fairness=RATIO, max_loss=0.02)
    loss = search.cv_results_["mean_test_score"][0] - search.best_score_
    assert 0.012 < loss <= 0.02


@pytest.mark.slow
def test_costs_do_not_undo_a_fixed_threshold():
    data = make_biased_data(3000)
    search = fit_search(data, fairness=RATIO, threshold=0.15, max_loss=0.02)
    risks = LogisticRegression().fit(*data[:2]).predict_proba(data[0])[:, 1]
    assert search.best_group_costs_
    selection_rate = search.predict(data[0]).mean()
    assert selection_rate == pytest.approx(np.mean(risks >= 0.15), abs=0.05)


@pytest.mark.slow
def test_fifty_groups_are_brought_closer():
    def make_data(n_samples, seed):
        rng = np.random.default_rng(seed)
        groups = rng.integers(50, size=n_samples)
        X = rng.normal(size=(n_samples, 2))
        X[:, 0] += groups / 25 - 1
        return X, (X.sum(axis=1) + rng.normal(size=n_samples) > 0) * 1, groups

    data, new = make_data(20_000, 0), make_data(100_000, 1)
    search = fit_search(data, fairness=DIFFERENCE, alpha=0.5)
    before = compute_difference(LogisticRegression().fit(*data[:2]), new)
    assert compute_difference(search, new) < 0.75 * before


@pytest.mark.slow
@pytest.mark.parametrize(("n_groups", "has_reweighing"), [(2, False), (8, True)])
def test_reweighing_runs_first_if_max_time_is_short_for_the_groups(
    n_groups, has_reweighing, monkeypatch
):
    monkeypatch.setattr(Study, "estimate_trial_seconds", lambda *_: 100)
    data = make_biased_data(2000, n_groups=n_groups)
    search = fit_search(data, fairness=RATIO, max_time=1000, refit=False)
    assert (len(search.cv_results_["params"]) > 7) == has_reweighing


@pytest.mark.slow
def test_a_group_without_positives_does_not_pull_the_other_rates_to_zero():
    X, y, groups = make_biased_data(6000)
    groups = np.where((y == 0) & (np.arange(len(y)) % 10 == 0), "c", groups)
    constraints = {"true_positive_rate_ratio": 0.9}
    search = fit_search((X, y, groups), constraints=constraints, confidence=None)
    assert search.best_score_ > search.cv_results_["mean_test_score"][0] - 0.02


def test_soft_labels_train_on_a_weighted_copy_for_each_label():
    X, y, groups = make_biased_data()
    weights = 1.0 + (X[:, 2] > 0)
    copies = []
    for index, (label, group) in enumerate(zip(y, groups, strict=True)):
        cost = SOFT_COSTS[group].get(label, 1)
        if not isinstance(cost, dict):
            cost = {label if cost > 0 else 1 - label: abs(cost)}
        copies += [(index, k, weights[index] * c) for k, c in cost.items()]
    indices, labels, copy_weights = map(np.array, zip(*copies, strict=True))
    expected = LogisticRegression().fit(X[indices], labels, copy_weights)
    model = MitigatedClassifier(LogisticRegression(), group_costs=SOFT_COSTS, cv=2)
    model.fit(X, y, weights, sensitive_features=groups)
    np.testing.assert_allclose(model.estimator_.coef_, expected.coef_)


@pytest.mark.slow
def test_roc_auc_is_searched_with_soft_labels():
    data, new = make_biased_data(6000), make_biased_data(20_000, seed=1)
    params = {"threshold": {"selection_rate": 0.8}, "confidence": None}
    params |= {"scoring": "roc_auc", "constraints": {RATIO: 0.92}}
    search = fit_search(data, **params)
    assert isinstance(search.best_group_costs_["b"][1], dict)
    assert compute_ratio(search, new) == pytest.approx(0.92, abs=0.03)
    assert roc_auc_score(new[1], search.predict_proba(new[0])[:, 1]) > 0.8


@pytest.mark.parametrize(
    "estimator",
    [
        LGBMClassifier(num_leaves=4, early_stopping_round=3, verbose=-1, n_jobs=1),
        LGBMClassifier(n_estimators=30, is_unbalance=True, verbose=-1, n_jobs=1),
        HistGradientBoostingClassifier(max_iter=30, max_depth=2, max_bins=16),
        LogisticRegression(class_weight="balanced"),
        LinearDiscriminantAnalysis(),
    ],
    ids=["early stopping", "is_unbalance", "histogram", "balanced", "no weights"],
)
@pytest.mark.slow
def test_soft_labels_combine_with_the_estimators_weights_and_stopping(estimator):
    data, new = make_biased_data(4000), make_biased_data(20_000, seed=1)
    params = {"constraints": {RATIO: 0.9}, "confidence": None}
    params["threshold"] = {"selection_rate": 0.85}
    search = fit_search(data, estimator, scoring="roc_auc", **params)
    assert any(
        isinstance(cost, dict) for cost in search.best_group_costs_["a"].values()
    )
    assert compute_ratio(search, new) > 0.87
    assert roc_auc_score(new[1], search.predict_proba(new[0])[:, 1]) > 0.75


@every_search
@pytest.mark.slow
def test_three_classes_meet_a_constraint(search_class):
    X, y, groups = THREE_CLASSES
    search = make_small_search(
        search_class, mitigate=True, constraints={DIFFERENCE: 0.2}, confidence=None
    ).fit(X, y, sensitive_features=groups)
    difference = compute_difference(search, NEW_THREE_CLASSES)
    assert 0.1 < difference < 0.23
    assert search.score(*NEW_THREE_CLASSES[:2]) > 0.6


@pytest.mark.slow
def test_three_classes_clone_export_and_report(tmp_path):
    X, codes, groups = THREE_CLASSES
    y = np.array(["low", "<b>", "high"])[codes]
    search = fit_search((X, y, groups), fairness="equalized_odds_difference", alpha=0.5)
    assert search.best_fairness_ > search.cv_results_["mean_test_fairness"][0] + 0.02
    retrained = clone(search.best_estimator_).fit(X, y, sensitive_features=groups)
    for model in (retrained, to_sklearn(search)):
        np.testing.assert_array_equal(model.predict(X), search.predict(X))
        np.testing.assert_allclose(model.predict_proba(X), search.predict_proba(X))
    path = tmp_path / "report.html"
    page = write_report(search, path, X=X, y=y, sensitive_features=groups).read_text()
    assert "as “&lt;b&gt;”" in page


@pytest.mark.slow
def test_three_classes_beat_a_baseline_by_several_attributes():
    X, y, groups = make_biased_data(12_000, n_classes=3)
    people = pd.DataFrame({"group": groups, "age": X[:, 3] > 0})
    search = fit_search(
        (X, y, people),
        compare=["group", "age"],
        fairness=DIFFERENCE,
        baseline=LogisticRegression(),
        max_loss=0.04,
    )
    assert search.best_group_costs_ and search.certificate_.passed
