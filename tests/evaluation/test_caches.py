"""Caches are reused between fits, and their size is bounded for many folds."""

from functools import partial

import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import Binarizer

from skfair_search import FairRandomSearchCV
from skfair_search._data.splits import folds
from skfair_search._evaluation import worker
from skfair_search._evaluation.caches.preprocessing_cache import (
    PerturbedTableCache,
    PreprocessingCache,
)

GRID = {"model__var_smoothing": [1e-9, 1e-3, 1e-1]}
rng = np.random.default_rng(0)
X, GROUPS = rng.normal(size=(400, 4)), rng.integers(2, size=400)
y = 1 * (X[:, 0] + rng.normal(size=400) > 0)


class CountingTransformer(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        CountingTransformer.n_fits += 1
        self.mean_ = X.mean(axis=0)
        return self

    def transform(self, X):
        return X - self.mean_


@pytest.fixture
def large_tables(monkeypatch):
    """Give the caches no byte allowance, so that every table counts as large."""
    monkeypatch.setattr(
        worker, "PreprocessingCache", partial(PreprocessingCache, min_bytes=0)
    )
    monkeypatch.setattr(
        worker, "PerturbedTableCache", partial(PerturbedTableCache, max_bytes=0)
    )


def record_calls(monkeypatch, owner, name):
    """Return a list that collects the result of each call of `owner.name`."""
    results, original = [], getattr(owner, name)

    def record_call(*args, **kwargs):
        results.append(original(*args, **kwargs))
        return results[-1]

    monkeypatch.setattr(owner, name, record_call)
    return results


def fit_search(cv, grid=GRID, **settings):
    CountingTransformer.n_fits = 0
    steps = [
        ("center", CountingTransformer()),
        ("binarize", Binarizer()),
        ("model", GaussianNB()),
    ]
    search = FairRandomSearchCV(
        Pipeline(steps), grid, n_iter="all", alpha=1, cv=cv, refit=False, **settings
    )
    return search.set_params(random_state=0).fit(X, y)


@pytest.mark.parametrize("n_folds", [2, 5, 10])
def test_up_to_ten_large_folds_are_preprocessed_once(large_tables, n_folds):
    fit_search(KFold(n_folds))
    assert CountingTransformer.n_fits == n_folds


def test_five_large_folds_are_cached_before_a_tuned_step(large_tables):
    fit_search(KFold(5), {"binarize__threshold": [0.1, 0.2, 0.3]})
    assert CountingTransformer.n_fits == 5


def test_many_small_folds_are_all_cached():
    fit_search(KFold(20))
    assert CountingTransformer.n_fits == 20


@pytest.mark.parametrize("n_folds", [15, 40])
@pytest.mark.slow
def test_five_of_many_large_folds_are_cached_and_reused(large_tables, n_folds):
    cv = ShuffleSplit(n_folds, random_state=0)
    search = fit_search(cv)
    assert CountingTransformer.n_fits == 5 + 3 * (n_folds - 5)
    grid = GridSearchCV(search.estimator, GRID, cv=cv).fit(X, y)
    np.testing.assert_allclose(
        search.cv_results_["mean_test_score"], grid.cv_results_["mean_test_score"]
    )


def test_perturbed_tables_are_cached_for_ten_folds_with_equal_results(
    request, monkeypatch
):
    settings = {"objectives": "perturbation_sensitivity", "threshold": None}
    unbounded = fit_search(KFold(12), **settings).cv_results_
    request.getfixturevalue("large_tables")
    caches = record_calls(monkeypatch, PerturbedTableCache, "get_fold_cache")
    bounded = fit_search(KFold(12), **settings).cv_results_
    assert len({id(cache.inputs) for cache in caches}) == 10 + 3 * 2
    column = f"mean_test_{settings['objectives']}"
    np.testing.assert_array_equal(bounded[column], unbounded[column])


def test_early_stopping_samples_are_drawn_once_per_training_set(monkeypatch):
    lightgbm = pytest.importorskip("lightgbm")
    draws = record_calls(monkeypatch, folds, "compute_stratified_order")
    model = lightgbm.LGBMClassifier(
        n_estimators=5, early_stopping_round=2, verbose=-1, n_jobs=1
    )
    FairRandomSearchCV(
        model, {"num_leaves": [2, 3, 4]}, n_iter="all", alpha=1, cv=2
    ).fit(X, y)
    assert len(draws) == 2 + 1
