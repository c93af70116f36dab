import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from lightgbm import LGBMClassifier
from scipy.stats import loguniform, uniform
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    ShuffleSplit,
    TimeSeriesSplit,
)

from skfair_search import (
    FairHalvingSearchCV,
    FairRandomSearchCV,
    FairTPESearchCV,
    ParEgoSearchCV,
)
from tests.search.workloads import Tilted, make_tilted_search, record_fits
from tests.support import (
    assert_same_results,
    count_scored_folds,
    every_search,
    make_biased_data,
    make_small_search,
)

X, y, groups = make_biased_data(2000)
searches_that_prune_by_default = pytest.mark.parametrize(
    "search_class", [FairTPESearchCV, ParEgoSearchCV]
)


def fit_search(search, **params):
    return search.set_params(**params).fit(X, y, sensitive_features=groups)


def make_pruning_search(search_class=FairRandomSearchCV, **params):
    return make_tilted_search(
        search_class, **{"n_iter": 20, "cv": 5, "prune": True, **params}
    )


def get_results_table(search):
    return pd.DataFrame(search.cv_results_)


@every_search
def test_skipped_folds_are_not_fitted_and_pruned_results_are_not_selected(search_class):
    with record_fits() as fits:
        search = fit_search(make_pruning_search(search_class, refit=False))
    table = get_results_table(search)
    pruned, folds = table["pruned"], table.filter(regex=r"split\d_test_score")
    assert pruned.any()
    assert fits.total() == count_scored_folds(search)
    np.testing.assert_array_equal(pruned, folds.isna().any(axis=1))
    assert not table[pruned][["is_eligible", "is_pareto", "failed"]].any(axis=None)
    assert table[pruned]["std_test_score"].isna().all()
    largest = table[table["n_resources"] == table["n_resources"].max()]
    for column in ("rank_test_score", "rank_test_fairness"):
        ranks = largest[column]
        assert ranks[~largest["pruned"]].max() < ranks[largest["pruned"]].min()
    selected_indices = [search.select(alpha=alpha) for alpha in (0, 0.5, 1)]
    assert not pruned[[search.best_index_, *selected_indices]].any()


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"alpha": 0.9},
        {"alpha": 1},
        {"max_loss": 0.02},
        {"constraints": {"fairness": 0.8}, "confidence": None},
        {"constraints": {"demographic_parity_difference": 0.3}},
        {"scoring": "roc_auc"},
        {"threshold": {"fpr": 0.1}},
        {"cv": TimeSeriesSplit(5), "alpha": 0.5},
        {"cv": ShuffleSplit(20, random_state=0)},
    ],
    ids=str,
)
@pytest.mark.slow
def test_pruning_halves_the_fits_and_preserves_the_best_results(params):
    space = {"tilt": uniform(-1, 3), "shift": uniform(-0.5, 1)}
    search, full = (
        fit_search(make_pruning_search(space=space, n_iter=30, prune=prune, **params))
        for prune in (True, False)
    )
    assert count_scored_folds(search) < 0.55 * count_scored_folds(full)
    table, full_table = get_results_table(search), get_results_table(full)
    for column, selected, best in (
        ("mean_test_tradeoff", search.best_index_, full.best_index_),
        ("mean_test_score", search.select(alpha=1), full.select(alpha=1)),
    ):
        assert full_table[column][selected] > full_table[column][best] - 0.01
    scored = table.filter(regex=r"^split")
    pd.testing.assert_frame_equal(
        scored, full_table[scored.columns].where(scored.notna())
    )


def test_pruned_estimate_corrects_for_fold_difficulty():
    noisy = np.where(np.arange(2000) < 1600, y ^ (np.arange(2000) % 4 == 0), y)
    search, full = (
        make_pruning_search(cv=KFold(5), prune=prune).fit(
            X, noisy, sensitive_features=groups
        )
        for prune in (True, False)
    )
    table, expected = get_results_table(search), full.cv_results_["mean_test_score"]
    assert np.mean(table["split4_test_score"] - expected) > 0.08
    assert np.abs(table["mean_test_score"] - expected).mean() < 0.015


def test_parego_pruning_preserves_the_front_without_threshold_search():
    search, full = (
        fit_search(
            make_pruning_search(
                ParEgoSearchCV, n_initial=20, threshold=None, prune=prune
            )
        )
        for prune in (True, False)
    )
    front, full_front = (
        np.column_stack(
            [s.pareto_front_[f"mean_test_{n}"] for n in ("score", "fairness")]
        )
        for s in (search, full)
    )
    assert np.max(full_front[:, None] - front, axis=2).min(axis=1).max() < 0.02


@searches_that_prune_by_default
def test_default_matches_grid_search_without_a_tradeoff(search_class):
    grid = {"C": np.logspace(-4, 1, 6)}
    search = fit_search(make_small_search(search_class, space=grid, n_iter=6, alpha=1))
    reference = GridSearchCV(LogisticRegression(), grid, cv=3).fit(X, y)
    assert "pruned" not in search.cv_results_
    assert sorted(search.cv_results_["mean_test_score"]) == pytest.approx(
        sorted(reference.cv_results_["mean_test_score"])
    )


@searches_that_prune_by_default
def test_callable_refit_disables_pruning(search_class):
    search = fit_search(
        make_pruning_search(search_class, n_iter=6, refit=lambda table: 0)
    )
    assert count_scored_folds(search) == 6 * 5


@every_search
@pytest.mark.parametrize("n_jobs", [2, 7])
@pytest.mark.slow
def test_results_do_not_depend_on_n_jobs(search_class, n_jobs):
    with parallel_config("threading"):
        assert_same_results(
            fit_search(make_pruning_search(search_class)),
            fit_search(make_pruning_search(search_class, n_jobs=n_jobs)),
        )


@every_search
@pytest.mark.slow
def test_interrupted_search_resumes_to_the_same_results(search_class):
    with record_fits() as fits:
        expected = fit_search(make_pruning_search(search_class, n_iter=12, refit=False))
    for fraction in (0.2, 0.5, 0.7, 0.95):
        search = make_pruning_search(
            search_class, n_iter=12, refit=False, warm_start=True
        )
        with (
            record_fits(int(fraction * fits.total())),
            pytest.raises(KeyboardInterrupt),
        ):
            fit_search(search)
        assert_same_results(fit_search(pickle.loads(pickle.dumps(search))), expected)


@searches_that_prune_by_default
@pytest.mark.slow
def test_warm_start_continues_a_partial_batch(search_class):
    settings = {"n_initial": 6, "batch_size": 4, "warm_start": True}
    search = fit_search(make_pruning_search(search_class, n_iter=8, **settings))
    assert_same_results(
        fit_search(search, n_iter=20),
        fit_search(make_pruning_search(search_class, **settings)),
    )


@every_search
def test_zero_max_time_completes_one_candidate_and_can_resume(search_class):
    search = fit_search(make_pruning_search(search_class, max_time=0, warm_start=True))
    assert not search.cv_results_["pruned"].any()
    assert count_scored_folds(search) == 5
    if search_class is not FairHalvingSearchCV:
        assert_same_results(
            fit_search(search, max_time=None),
            fit_search(make_pruning_search(search_class)),
        )


@searches_that_prune_by_default
@pytest.mark.slow
def test_memory_reproduces_a_pruned_search(search_class, tmp_path):
    first = fit_search(make_pruning_search(search_class, memory=tmp_path, refit=False))
    with record_fits() as fits:
        second = fit_search(
            make_pruning_search(search_class, memory=tmp_path, refit=False)
        )
    assert_same_results(first, second)
    assert fits.total() <= 20


@pytest.mark.slow
def test_warm_start_without_pruning_completes_all_folds():
    search = fit_search(fit_search(make_pruning_search(warm_start=True)), prune=False)
    assert_same_results(search, fit_search(make_pruning_search(prune=False)))


def test_changed_alpha_reevaluates_pruned_candidates():
    search = fit_search(make_pruning_search(alpha=1, warm_start=True))
    expected_index = fit_search(make_pruning_search(alpha=0.3, prune=False)).best_index_
    assert search.cv_results_["pruned"][expected_index]
    assert fit_search(search, alpha=0.3).best_index_ == expected_index


@pytest.mark.slow
def test_changed_baseline_reevaluates_pruned_candidates():
    search = make_pruning_search(max_loss=0.01, confidence=None, warm_start=True)
    fit_search(search, baseline=Tilted(0.1))
    fresh = make_pruning_search(max_loss=0.01, confidence=None, prune=False)
    expected_index = fit_search(fresh, baseline=Tilted(5.0)).best_index_
    assert search.cv_results_["pruned"][expected_index]
    assert fit_search(search, baseline=Tilted(5.0)).best_index_ == expected_index


def test_failed_candidates_are_not_marked_pruned():
    space = {"C": [-1, -2, 0.001, 1, -3, 0.0001]}
    search = FairRandomSearchCV(LogisticRegression(), space, n_iter="all", prune=True)
    with pytest.warns(FitFailedWarning, match="15 fits failed"):
        table = get_results_table(fit_search(search))
    assert table["failed"].tolist() == [True, True, False, False, True, False]
    assert not (table["failed"] & table["pruned"]).any()


@pytest.mark.slow
def test_candidates_that_share_a_fit_are_pruned_independently():
    model = LGBMClassifier(num_leaves=4, verbose=-1)
    space = {"n_estimators": [30, 1, 2], "learning_rate": [0.1, 0.01]}
    search, full = (
        fit_search(FairRandomSearchCV(model, space, n_iter="all", alpha=1, prune=prune))
        for prune in (True, False)
    )
    assert search.cv_results_["pruned"].any()
    assert search.best_params_ == full.best_params_
    np.testing.assert_array_equal(
        search.cv_results_["split4_test_score"], full.cv_results_["split4_test_score"]
    )


@searches_that_prune_by_default
@pytest.mark.parametrize("n_classes", [3, None])
@pytest.mark.slow
def test_pruning_supports_multiclass_and_regression(search_class, n_classes):
    X, y, groups = make_biased_data(900, n_classes=n_classes or 30)
    model, name = (LogisticRegression(), "C") if n_classes else (Ridge(), "alpha")
    space = {name: loguniform(1e-4, 1e4)}
    search = make_small_search(search_class, model, space, n_iter=10, threshold=None)
    table = get_results_table(search.fit(X, y, sensitive_features=groups))
    assert table["pruned"].any()
    assert table[["mean_test_score", "mean_test_fairness"]].notna().all(axis=None)
    assert not table["pruned"][search.best_index_]


@pytest.mark.slow
def test_mitigation_uses_unpruned_candidates_and_all_folds():
    space = {"C": loguniform(1e-4, 1)}
    table = get_results_table(
        fit_search(
            make_small_search(FairTPESearchCV, None, space, n_iter=8, mitigate=True)
        )
    )
    with_costs = table[table["group_costs"].notna()]
    assert table["pruned"].any() and not with_costs["pruned"].any()
    assert not table["pruned"][table["candidate"].isin(with_costs["candidate"])].any()
