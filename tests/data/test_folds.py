import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import GroupKFold, PredefinedSplit, TimeSeriesSplit

from skfair_search._data.dataset import Subset, check_dataset
from skfair_search._data.splits.duplicates import find_duplicates
from skfair_search._data.splits.folds import make_folds
from skfair_search._data.splits.subsets import compute_stratified_order, take_subset
from skfair_search.datasets import load_adult


def make_dataset(y, groups=None, estimator_type="classifier"):
    X = np.zeros((len(y), 1))
    return check_dataset(
        X,
        y,
        groups,
        None,
        estimator_type=estimator_type,
        pos_label=None,
        min_group_size=0,
    )


@pytest.mark.parametrize("estimator_type", ["classifier", "regressor"])
def test_subsets_are_nested_and_stratified(estimator_type):
    rng = np.random.default_rng(0)
    y, groups = (rng.random(5000) < 0.01) * 1, rng.random(5000) < 0.2
    train = Subset(make_dataset(y, groups, estimator_type), np.arange(5000))
    order, previous_indices = compute_stratified_order(train, seed=0), set()
    for size in (20, 60, 500, 1500):
        indices = take_subset(train, order, size).indices
        assert len(indices) == size and previous_indices < set(indices)
        assert abs(groups[indices].sum() - size * groups.mean()) <= 2
        if estimator_type == "classifier":
            assert (
                y[indices].sum() >= 1 and abs(y[indices].sum() - size * y.mean()) <= 2
            )
        previous_indices = set(indices)


def test_the_holdout_takes_whole_clusters():
    clusters = np.random.default_rng(0).integers(40, size=400)
    folds = make_folds(
        make_dataset(np.arange(400) % 2), GroupKFold(3), {"groups": clusters}, 0.25, 0
    )
    assert 100 <= len(folds.holdout) < 120
    for train, test in folds.splits:
        cluster_sets = [
            set(clusters[indices]) for indices in (train, test, folds.holdout)
        ]
        assert sum(map(len, cluster_sets)) == len(set.union(*cluster_sets)) == 40


def test_the_holdout_of_a_time_series_is_its_end_and_keeps_the_gap():
    folds = make_folds(
        make_dataset(np.arange(400) % 2), TimeSeriesSplit(3, gap=5), {}, 0.25, 0
    )
    np.testing.assert_array_equal(folds.holdout, np.arange(300, 400))
    assert folds.splits[-1][1].max() == 294


@pytest.mark.parametrize("test_fold", [np.arange(400) % 2, np.repeat([-1, 0], 200)])
def test_with_explicit_splits_the_holdout_comes_from_the_last_validation_set(
    test_fold,
):
    data = make_dataset(np.arange(400) // 2 % 2)
    folds = make_folds(data, PredefinedSplit(test_fold), {}, 0.25, 0)
    assert len(folds.holdout) == 100
    assert np.all(test_fold[folds.holdout] == test_fold.max())
    for indices in (indices for split in folds.splits for indices in split):
        assert not set(indices) & set(folds.holdout)
    np.testing.assert_array_equal(
        folds.refit_indices, np.flatnonzero(test_fold != test_fold.max())
    )


def test_chronological_clusters_are_held_out_whole():
    days = {"groups": np.arange(400) // 30}
    with pytest.warns(UserWarning, match="groups parameter is ignored"):
        folds = make_folds(
            make_dataset(np.arange(400) % 2), TimeSeriesSplit(3), days, 0.3, 0
        )
    np.testing.assert_array_equal(folds.holdout, np.arange(270, 400))


@pytest.mark.parametrize(
    "container",
    [np.asarray, pd.DataFrame, sparse.csr_matrix, lambda X: list(map(str, X))],
)
def test_duplicates_are_detected_in_any_container(container):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 5)), (rng.random(500) < 0.1) * 1
    indices = np.append(np.arange(500), rng.choice(np.flatnonzero(y), 400))
    assert find_duplicates(container(X), y) is None
    np.testing.assert_array_equal(
        find_duplicates(container(X[indices]), y[indices]), indices
    )


def test_coincidental_repeats_are_not_duplicates():
    rng = np.random.default_rng(0)
    low_cardinality = rng.integers(3, size=(3000, 6))
    assert find_duplicates(low_cardinality, low_cardinality.sum(axis=1) > 6) is None
    by_postcode = rng.normal(size=(600, 6))[rng.integers(600, size=3000)]
    assert find_duplicates(by_postcode, rng.random(3000) < 0.05) is None
    adult = load_adult()
    assert find_duplicates(adult.data, adult.target) is None
