"""What `FairGridSearchCV` adds to the tests that all searches share."""

import inspect
import pickle

import numpy as np
import pytest
from scipy.stats import uniform
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.tree import DecisionTreeClassifier

from skfair_search import FairGridSearchCV, FairRandomSearchCV
from tests.support import assert_same_results, count_scored_folds, make_biased_data

X, y, groups = make_biased_data()
TREE = DecisionTreeClassifier(random_state=0)


def fit_search(search):
    return search.fit(X, y, sensitive_features=groups)


def test_signature_has_the_arguments_and_defaults_of_grid_search():
    parameters = inspect.signature(FairGridSearchCV).parameters
    for name, expected in inspect.signature(GridSearchCV).parameters.items():
        assert parameters[name].kind == expected.kind
        assert repr(parameters[name].default) == repr(expected.default)


def test_alpha_one_equals_grid_search_on_a_grid_of_more_than_24_candidates():
    grid = [
        {"max_depth": np.arange(1, 6), "min_samples_leaf": range(1, 100, 20)},
        {"criterion": ("entropy",)},
    ]
    search = fit_search(FairGridSearchCV(TREE, param_grid=grid, alpha=1, cv=2))
    reference = GridSearchCV(TREE, param_grid=grid, cv=2).fit(X, y)
    assert search.cv_results_["params"] == reference.cv_results_["params"]
    for column in ("split0_test_score", "mean_test_score", "rank_test_score"):
        np.testing.assert_allclose(
            search.cv_results_[column], reference.cv_results_[column], rtol=1e-12
        )
    assert search.best_index_ == reference.best_index_
    np.testing.assert_array_equal(search.predict_proba(X), reference.predict_proba(X))


@pytest.mark.slow
def test_folds_are_skipped_only_with_prune():
    grid = {"min_samples_leaf": [20, 30, 40, 50, 60, 300, 350, 400]}
    search = FairGridSearchCV(TREE, grid)
    assert count_scored_folds(fit_search(search)) == 8 * 5
    assert count_scored_folds(fit_search(search.set_params(prune=True))) < 8 * 5


def test_unpickled_search_continues_with_a_larger_grid():
    search = fit_search(
        FairGridSearchCV(TREE, {"max_depth": [1, 2]}, cv=2, random_state=0)
    )
    grid = {"max_depth": [1, 2, 3]}
    restored = pickle.loads(pickle.dumps(search))
    fit_search(restored.set_params(param_grid=grid, warm_start=True))
    assert restored.cv_results_["params"] == list(ParameterGrid(grid))
    np.testing.assert_array_equal(
        restored.cv_results_["mean_fit_time"][:2], search.cv_results_["mean_fit_time"]
    )
    assert_same_results(restored, fit_search(clone(restored)))


@pytest.mark.slow
def test_results_equal_those_of_random_search_over_the_whole_grid():
    arguments = (LogisticRegression(), {"C": [0.01, 1.0]})
    params = {"threshold": {"fpr": 0.2}, "mitigate": True, "cv": 3, "random_state": 0}
    assert_same_results(
        fit_search(FairGridSearchCV(*arguments, **params)),
        fit_search(FairRandomSearchCV(*arguments, n_iter="all", **params)),
    )


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"C": uniform(0, 1)}, "param_grid must have a list.*FairRandomSearchCV"),
        ({"C": 1.0}, "needs to be a list"),
        ("C", "'param_grid' parameter of FairGridSearchCV"),
        (["C"], "must be a dict, or a list of dicts"),
    ],
)
def test_invalid_grid_raises(grid, message):
    with pytest.raises(TypeError, match=message):
        fit_search(FairGridSearchCV(LogisticRegression(), grid))
