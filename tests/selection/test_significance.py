"""The default selection leaves the best score only for a significant gain."""

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_difference
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
)
from sklearn.tree import DecisionTreeClassifier

from skfair_search import FairRandomSearchCV, make_fairness_metric
from skfair_search._selection.significance import Significance, compute_significance
from tests.released.cases import Centroids
from tests.support import every_search, make_biased_data, make_small_search

PARITY = "demographic_parity_difference"
TREE_GRID = {"max_depth": [1, 2, 4, 8], "min_samples_leaf": [1, 40]}


def fit_tilted(n_samples=3000, tilts=(0, 1), groups=None, **params):
    """Fit a search in which tilt=0 is fair, and tilt=1 scores best."""
    X, y, sensitive_features = make_biased_data(n_samples)
    params = {"fairness": PARITY, "n_iter": "all", **params}
    search = FairRandomSearchCV(Centroids(), {"tilt": list(tilts)}, **params)
    return search.fit(X[:, :3], y, sensitive_features=sensitive_features, groups=groups)


def get_standard_error(search):
    """Return the jackknife standard error of the first candidate's gain."""
    first, second = search._load_results().get_column("jackknife")[:, 0]
    return np.sqrt((len(first) - 1) * np.var(first - second))


@pytest.mark.parametrize("scoring", ["accuracy", "recall", "roc_auc"])
@pytest.mark.slow
def test_independent_groups_select_the_model_of_grid_search(scoring):
    tree, matches, weighted_matches = DecisionTreeClassifier(random_state=0), [], []
    for seed in range(5):
        X, y, _ = make_biased_data(600, seed)
        random_groups = np.random.default_rng(100 + seed).integers(3, size=len(y))
        params = {"scoring": scoring, "cv": 3, "refit": False}
        expected = GridSearchCV(tree, TREE_GRID, **params).fit(X, y).best_index_
        search = FairRandomSearchCV(tree, TREE_GRID, n_iter="all", **params)
        search.fit(X, y, sensitive_features=random_groups)
        matches.append(search.best_index_ == search.select() == expected)
        weighted_matches.append(search.select(alpha=0.5) == expected)
    assert all(matches)
    # Under ROC AUC, the comparison at the base rate already discounts most noise.
    assert scoring == "roc_auc" or not all(weighted_matches)


@every_search
def test_every_search_keeps_the_best_score_for_independent_groups(search_class):
    X, y, _ = make_biased_data()
    random_groups = np.random.default_rng(1).integers(2, size=len(y))
    search = make_small_search(search_class).fit(X, y, sensitive_features=random_groups)
    assert search.best_index_ == search.select(alpha=1)
    assert search.cv_results_["rank_test_tradeoff"][search.best_index_] == 1


@pytest.mark.parametrize("cv", [ShuffleSplit(1, test_size=0.5, random_state=0), 2, 30])
@pytest.mark.parametrize(
    "fairness",
    [
        PARITY,
        make_fairness_metric(
            lambda *args, sensitive_features: abs(
                args[1][sensitive_features == "a"].mean()
                - args[1][sensitive_features == "b"].mean()
            ),
            greater_is_better=False,
        ),
    ],
    ids=["named", "custom"],
)
@pytest.mark.slow
def test_a_significant_gain_is_selected_with_any_number_of_folds(cv, fairness):
    search = fit_tilted(cv=cv, fairness=fairness)
    assert search.best_params_ == {"tilt": 0}
    assert search.cv_results_["is_fairer"].tolist() == [True, False]
    assert (
        "fairness over the best-scoring candidate is beyond noise" in search.summary()
    )


def test_an_explicit_alpha_takes_any_gain():
    params = {"n_samples": 200, "tilts": (0.9, 1), "cv": 3}
    search = fit_tilted(alpha=0.01, **params)
    assert search.best_index_ == search.cv_results_["mean_test_tradeoff"].argmax()
    assert "is_fairer" not in search.cv_results_


def test_the_standard_error_is_that_of_a_bootstrap_over_samples():
    X, y, groups = make_biased_data(3000)
    search = fit_tilted(cv=KFold(3))
    predictions = np.empty((2, len(y)), dtype=int)
    for train, test in KFold(3).split(X):
        for tilt in (0, 1):
            model = Centroids(tilt).fit(X[train, :3], y[train])
            predictions[tilt, test] = model.predict(X[test, :3])
    disparities = [
        demographic_parity_difference(y, y_pred, sensitive_features=groups)
        for y_pred in predictions
    ]
    replicates = search._load_results().get_column("jackknife")[:, 0]
    assert -replicates.mean(axis=1) == pytest.approx(disparities, abs=2e-3)
    changes = predictions[1] - predictions[0]
    expected = np.hypot(*(stats.sem(changes[groups == name]) for name in "ab"))
    assert get_standard_error(search) == pytest.approx(expected, rel=0.35)


def test_repeated_folds_add_no_evidence():
    once, repeated = (
        fit_tilted(cv=RepeatedKFold(n_splits=2, n_repeats=n_repeats, random_state=0))
        for n_repeats in (1, 9)
    )
    assert get_standard_error(repeated) > 0.6 * get_standard_error(once)


def test_copies_in_a_cluster_add_no_evidence():
    X, y, groups = make_biased_data(300)
    errors = []
    for n_copies in (1, 16):
        indices = np.repeat(np.arange(len(y)), n_copies)
        search = FairRandomSearchCV(
            Centroids(),
            {"tilt": [0, 1]},
            n_iter="all",
            fairness=PARITY,
            cv=GroupKFold(3),
        )
        search.fit(
            X[indices, :3],
            y[indices],
            sensitive_features=groups[indices],
            groups=indices,
        )
        errors.append(get_standard_error(search))
    assert errors[1] == pytest.approx(errors[0], rel=0.3)


def test_scores_are_tested_with_the_corrections_of_nadeau_and_bonferroni():
    search = fit_tilted(tilts=np.linspace(0, 1, 12), cv=5)
    scores = np.column_stack(
        [search.cv_results_[f"split{k}_test_score"] for k in range(5)]
    )
    gains = scores[1:] - scores[0]
    t = gains.mean(axis=1) / np.sqrt((1 / 5 + 1 / 4) * gains.var(axis=1, ddof=1))
    expected = 1 + (t > stats.t.isf(0.05, 4)) + (t > stats.t.isf(0.05 / 12, 4))
    significance = compute_significance(search._load_results(), "score", 0)
    assert significance[0] == Significance.NOT_SIGNIFICANT
    np.testing.assert_array_equal(significance[1:], expected)


class GroupOffsetRegressor(RegressorMixin, BaseEstimator):
    """Predicts the first feature, plus an offset for each value of the second."""

    def __init__(self, offsets=(0, 0)):
        self.offsets = offsets

    def fit(self, X, y):
        self.n_features_in_ = X.shape[1]
        return self

    def predict(self, X):
        return X[:, 0] + np.take(self.offsets, X[:, 1].astype(int))


@pytest.mark.parametrize(
    ("offsets", "is_selected"), [((0.6, 0), False), ((0.6, 0.5), True)]
)
def test_equal_errors_count_only_if_the_worst_group_gains(offsets, is_selected):
    rng = np.random.default_rng(0)
    groups = (rng.random(3000) < 0.2).astype(int)
    X = np.column_stack([rng.normal(scale=3, size=len(groups)), groups])
    y = X[:, 0] + 0.7 * groups + rng.normal(scale=0.2 + 0.4 * groups)
    search = FairRandomSearchCV(
        GroupOffsetRegressor(), {"offsets": [(0, 0), offsets]}, n_iter="all"
    ).fit(X, y, sensitive_features=groups)
    assert (search.select(alpha=1), search.select(alpha=0.5)) == (0, 1)
    assert (search.best_index_ == 1) == is_selected


def test_mitigation_is_taken_on_a_small_table():
    X, y, groups = make_biased_data(1500)
    search = FairRandomSearchCV(
        LogisticRegression(), {}, n_iter="all", fairness=PARITY, mitigate=True, cv=3
    )
    assert search.fit(X, y, sensitive_features=groups).best_group_costs_ is not None
