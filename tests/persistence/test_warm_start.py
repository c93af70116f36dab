import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import uniform
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier

from skfair_search import FairRandomSearchCV, FairTPESearchCV, ParEgoSearchCV, presets
from tests.search.workloads import Tilted, make_tilted_search, record_fits
from tests.support import (
    assert_same_results,
    count_scored_folds,
    every_search,
    make_biased_data,
    make_small_search,
)

X, y, groups = make_biased_data(300)
with_n_iter = pytest.mark.parametrize(
    "search_class", [FairRandomSearchCV, FairTPESearchCV, ParEgoSearchCV]
)


def fit_search(search, **params):
    return search.set_params(**params).fit(X, y, sensitive_features=groups)


def continue_search(search, space):
    name = "param_grid" if hasattr(search, "param_grid") else "param_distributions"
    return fit_search(search, warm_start=True, **{name: space})


def get_candidates(search):
    results = search.cv_results_
    return list(
        dict(zip(results["candidate"], results["params"], strict=True)).values()
    )


@pytest.mark.slow
def test_the_autoxgboostmc_example_repeats_no_fit():
    search = ParEgoSearchCV(
        Tilted(), {"tilt": uniform(0, 2)}, cv=2, refit=False, random_state=0
    )
    with record_fits() as fits:
        first = get_candidates(fit_search(search, n_iter=20))
        fit_search(
            search, n_iter=70, weight_bounds={"score": (0.1, 0.9)}, warm_start=True
        )
        second = get_candidates(search)
        search = fit_search(pickle.loads(pickle.dumps(search)), n_iter=120)
    assert (len(first), len(second), len(get_candidates(search))) == (20, 70, 120)
    assert get_candidates(search)[:70] == second
    assert second[:20] == first
    assert len(fits) == fits.total() == count_scored_folds(search)


@with_n_iter
def test_warm_start_equals_a_single_run(search_class):
    search = fit_search(make_tilted_search(search_class, n_iter=5, warm_start=True))
    assert_same_results(
        fit_search(search, n_iter=8),
        fit_search(make_tilted_search(search_class, n_iter=8)),
    )


@with_n_iter
@pytest.mark.parametrize(
    ("space", "is_in_space"),
    [
        ({"tilt": uniform(0.4, 0.1)}, lambda p: 0.4 <= p["tilt"] <= 0.5),
        ({"tilt": uniform(0, 9)}, lambda p: 0 <= p["tilt"] <= 9),
        ({"tilt": [0.1, 0.2, 0.3]}, lambda p: p["tilt"] in (0.1, 0.2, 0.3)),
        ({"tilt": uniform(0, 2), "shift": [0.1]}, lambda p: p["shift"] == 0.1),
        ([{"tilt": uniform(0, 1)}, {"shift": uniform(0, 1)}], lambda p: len(p) == 1),
    ],
    ids=["narrower", "wider", "list", "parameter", "branch"],
)
@pytest.mark.slow
def test_the_space_may_change(search_class, space, is_in_space):
    search = fit_search(
        make_tilted_search(search_class, n_iter=3, warm_start=True, refit=False)
    )
    before, n_before = get_candidates(search), count_scored_folds(search)
    with record_fits() as fits:
        fit_search(search, n_iter=6, param_distributions=space)
    assert get_candidates(search)[:3] == before
    assert [is_in_space(params) for params in get_candidates(search)[3:]] == [True] * 3
    assert len(fits) == fits.total() == count_scored_folds(search) - n_before


@every_search
def test_an_extended_grid_fits_only_new_candidates(search_class):
    search = make_tilted_search(search_class, space={"tilt": [0.5, 1.0]}, refit=False)
    with record_fits() as before:
        fit_search(search)
    with record_fits() as after:
        continue_search(search, {"tilt": [0.2, 0.5, 1.0]})
    assert {params["tilt"] for params in get_candidates(search)} == {0.2, 0.5, 1.0}
    assert not before & after


@every_search
def test_a_model_family_can_be_added(search_class):
    linear_space = {"model__tilt": [0.5, 1.0]}
    tree_space = {
        "model": [DecisionTreeClassifier(random_state=0)],
        "model__max_depth": [2],
    }
    search = fit_search(
        make_tilted_search(search_class, Pipeline([("model", Tilted())]), linear_space)
    )
    search = pickle.loads(pickle.dumps(search))
    continue_search(search, [tree_space, linear_space])
    assert {len(params) for params in get_candidates(search)} == {1, 2}


@with_n_iter
def test_a_regressor_with_default_scoring_resumes_in_another_space(search_class):
    search = make_small_search(
        search_class, Ridge(), {"alpha": uniform(0, 1)}, warm_start=True
    )
    search.fit(X, X[:, 0] + y, sensitive_features=groups)
    search.set_params(n_iter=6, param_distributions={"alpha": uniform(5, 1)})
    search.fit(X, X[:, 0] + y, sensitive_features=groups)
    assert [p["alpha"] > 5 for p in get_candidates(search)] == [False] * 4 + [True] * 2


def test_a_preset_resumes_after_pickling():
    pipeline, space = presets.portfolio()
    search = fit_search(
        make_small_search(FairRandomSearchCV, pipeline, space[:2], n_iter=2)
    )
    times = search.cv_results_["mean_fit_time"]
    search = fit_search(pickle.loads(pickle.dumps(search)), n_iter=3, warm_start=True)
    np.testing.assert_array_equal(search.cv_results_["mean_fit_time"][:-1], times)


@every_search
def test_changed_inputs_raise_before_any_fit(search_class):
    fit_arguments = {"X": X, "y": y, "sensitive_features": groups}
    search = make_tilted_search(search_class, n_iter=2, warm_start=True).fit(
        **fit_arguments
    )
    saved = pickle.dumps(search)
    changes = [
        ("X", {"X": X + (np.arange(300) == 150)[:, None]}, {}),
        ("y", {"y": y[::-1]}, {}),
        ("sensitive_features", {"sensitive_features": groups[::-1]}, {}),
        ("weights", {"sample_weight": 1 + y}, {}),
        ("folds", {}, {"cv": KFold(3, shuffle=True)}),
        ("folds", {"groups": np.arange(300) % 9}, {"cv": GroupKFold(3)}),
        ("estimator", {}, {"estimator__shift": 0.1}),
        ("threshold", {}, {"threshold": 0.2}),
        ("score", {}, {"scoring": "f1"}),
        ("fairness", {}, {"fairness": "selection_rate_ratio"}),
    ]
    for name, data, params in changes:
        other = pickle.loads(saved).set_params(**params)
        with (
            record_fits() as fits,
            pytest.raises(ValueError, match=f"differ: .*{name}"),
        ):
            other.fit(**fit_arguments | data)
        assert not fits
        assert_same_results(other, search)
        np.testing.assert_array_equal(other.predict(X), search.predict(X))


@every_search
def test_warm_start_accepts_copied_data_and_unseeded_folds(search_class):
    def copy_fit_arguments():
        frame = pd.DataFrame(X.copy(), columns=list("abcd"))
        return {
            "X": frame,
            "y": pd.Series(y.copy()),
            "sensitive_features": pd.Series(groups, dtype="category"),
            "sample_weight": pd.Series(1.0 + y),
        }

    params = {"cv": KFold(3, shuffle=True), "random_state": None, "refit": False}
    search = make_tilted_search(
        search_class, n_iter=3, scoring="roc_auc", **params
    ).fit(**copy_fit_arguments())
    resumed = pickle.loads(pickle.dumps(search)).set_params(warm_start=True)
    with record_fits() as fits:
        resumed.fit(**copy_fit_arguments())
    assert not fits
    assert_same_results(resumed, search)


@pytest.mark.parametrize("return_train_score", [False, True])
def test_preferences_and_count_metrics_may_change(return_train_score):
    new_params = {
        "alpha": 0.9,
        "fairness": ["equalized_odds_difference", "selection_rate_ratio"],
        "n_iter": 6,
    }
    search, single_run = (
        make_tilted_search(
            FairRandomSearchCV, n_iter=3, return_train_score=return_train_score
        )
        for _ in range(2)
    )
    fit_search(fit_search(search), warm_start=True, **new_params)
    fit_search(single_run, **new_params)
    for name in ("mean_test_selection_rate_ratio", "mean_test_tradeoff"):
        np.testing.assert_allclose(
            search.cv_results_[name], single_run.cv_results_[name]
        )
    assert search.best_index_ == single_run.best_index_


def test_adding_certified_constraints_suggests_certify():
    search = fit_search(make_tilted_search(FairRandomSearchCV, n_iter=2))
    with pytest.raises(ValueError, match=r"call certify\("):
        fit_search(search, warm_start=True, constraints={"selection_rate_ratio": 0.1})
