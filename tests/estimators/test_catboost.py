"""CatBoost stops early, shares rounds and takes any grid that GridSearchCV takes."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skfair_search import (
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
)
from skfair_search._estimators.boosting_rounds import get_rounds_parameter
from tests.estimators.test_early_stopping import X, assert_stops_early, y

catboost = pytest.importorskip("catboost")
CATBOOST_PARAMS = {
    "verbose": 0,
    "allow_writing_files": False,
    "depth": 2,
    "learning_rate": 0.3,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mitigate", [False, True])
@pytest.mark.slow
def test_early_stopping_works_in_a_pipeline_with_string_labels(mitigate):
    model = catboost.CatBoostClassifier(300, early_stopping_rounds=3, **CATBOOST_PARAMS)
    assert_stops_early(model, {}, lambda m: m.tree_count_, mitigate)


@pytest.mark.parametrize(
    ("model", "grid", "n_fits"),
    [
        (catboost.CatBoostClassifier(**CATBOOST_PARAMS), {"iterations": [4, 9, 20]}, 1),
        (
            catboost.CatBoostRegressor(**CATBOOST_PARAMS),
            {"n_estimators": [4, 9, 20]},
            1,
        ),
        (
            catboost.CatBoostClassifier(**CATBOOST_PARAMS),
            {"iterations": [5, 200, 203]},
            2,
        ),
        (
            catboost.CatBoostClassifier(**CATBOOST_PARAMS | {"learning_rate": None}),
            {"iterations": [4, 9]},
            2,
        ),
    ],
)
@pytest.mark.slow
def test_round_counts_share_a_fit_if_truncation_is_exact(
    model, grid, n_fits, monkeypatch
):
    def compute_response_std(model, X, y):
        return np.std(getattr(model, "predict_proba", model.predict)(X))

    settings = {
        "scoring": {"std": compute_response_std, "error": "neg_mean_absolute_error"},
        "cv": 2,
        "refit": False,
    }
    expected = GridSearchCV(model, grid, **settings).fit(X, y).cv_results_
    fits, original_fit = [], type(model).fit
    monkeypatch.setattr(
        type(model), "fit", lambda *a, **k: fits.append(original_fit(*a, **k))
    )
    search = FairRandomSearchCV(model, grid, n_iter="all", alpha=1, **settings).fit(
        X, y
    )
    assert len(fits) == 2 * n_fits
    for name in ("mean_test_std", "mean_test_error"):
        np.testing.assert_allclose(search.cv_results_[name], expected[name])


def test_a_searched_alias_overrides_the_constructor():
    model = catboost.CatBoostClassifier(iterations=50, **CATBOOST_PARAMS)
    search = FairRandomSearchCV(clone(model), {"n_estimators": [3]}, alpha=1, cv=2)
    assert search.fit(X, y).best_estimator_.tree_count_ == 3


@pytest.mark.parametrize(
    ("fixed", "searched"),
    [
        ("od_wait", "early_stopping_rounds"),
        ("early_stopping_rounds", "od_wait"),
    ],
)
def test_early_stopping_aliases_do_not_conflict(fixed, searched):
    model = catboost.CatBoostClassifier(10, **CATBOOST_PARAMS, **{fixed: 50})
    search = FairRandomSearchCV(model, {searched: [2]}, alpha=1, cv=2).fit(X, y)
    assert search.best_estimator_.get_all_params()["od_wait"] == 2


def test_diffusion_temperature_disables_truncation():
    model = catboost.CatBoostClassifier(diffusion_temperature=10, **CATBOOST_PARAMS)
    grid = {"iterations": [3, 9]}
    settings = {"scoring": "neg_log_loss", "cv": 2, "refit": False}
    expected = GridSearchCV(model, grid, **settings).fit(X, y)
    search = FairRandomSearchCV(model, grid, n_iter="all", alpha=1, **settings)
    np.testing.assert_allclose(
        search.fit(X, y).cv_results_["mean_test_score"],
        expected.cv_results_["mean_test_score"],
    )
    assert get_rounds_parameter(model) is None


MUTABLE_PARAMS = [
    ("class_weights", [1, 4]),
    ("class_weights", {0: 1, 1: 4}),
    ("monotone_constraints", {0: 1}),
]


@pytest.mark.parametrize(("name", "value"), MUTABLE_PARAMS)
@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.slow
def test_a_list_or_dict_in_the_grid_matches_grid_search(name, value, in_pipeline):
    model = catboost.CatBoostClassifier(**CATBOOST_PARAMS)
    grid = {name: [value], "iterations": [3, 6]}
    if in_pipeline:
        model = Pipeline([("scale", StandardScaler()), ("model", model)])
        grid = {f"model__{key}": values for key, values in grid.items()}
    settings = {"scoring": "neg_log_loss", "cv": 2, "error_score": "raise"}
    expected = GridSearchCV(model, grid, **settings).fit(X, y)
    search = FairRandomSearchCV(model, grid, n_iter="all", alpha=1, **settings)
    search.fit(X, y)
    np.testing.assert_allclose(
        search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"]
    )
    np.testing.assert_array_equal(search.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    ("search_class", "settings"),
    [
        (FairRandomSearchCV, {"n_iter": 2, "threshold": {"fpr": 0.2}}),
        (FairRandomSearchCV, {"n_iter": 1, "mitigate": True}),
        (FairRandomSearchCV, {"n_iter": 2, "scoring": lambda m, X, y: m.score(X, y)}),
        (FairHalvingSearchCV, {}),
        (FairTPESearchCV, {"n_iter": 2, "threshold": "search"}),
        (ParEgoSearchCV, {"n_iter": 2}),
    ],
)
@pytest.mark.filterwarnings("error::sklearn.exceptions.FitFailedWarning")
@pytest.mark.slow
def test_lists_work_in_each_search_and_in_the_baseline(search_class, settings):
    model = catboost.CatBoostClassifier(**CATBOOST_PARAMS)
    grid = {"class_weights": [[1, 2]], "iterations": [2, 4]}
    baseline = catboost.CatBoostClassifier(
        3, class_weights=[1, 3], **CATBOOST_PARAMS
    ).fit(X, y)
    search = search_class(
        model, grid, baseline=baseline, cv=2, error_score="raise", **settings
    )
    search.fit(X, y, sensitive_features=np.arange(len(y)) % 2)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.predict(X).shape == y.shape
