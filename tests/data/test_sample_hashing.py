from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse, stats

from skfair_search._data.hashing.sample_hashing import hash_samples_to_uniform

TABLE = {
    "age": [30, 0, None, 41],
    "rate": [0.1, -0.0, 2.0, None],
    "job": ["a", None, "", "b"],
    "owner": [True, False, True, None],
    "day": [date(2020, 1, 1), None, date(2021, 5, 2), date(2020, 1, 1)],
}


@pytest.mark.parametrize(
    "build",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda table: pd.DataFrame(table, dtype=object),
        lambda table: pd.DataFrame(table).astype("category"),
        lambda table: pd.DataFrame(table).convert_dtypes(),
        lambda table: pd.DataFrame(table).convert_dtypes(dtype_backend="pyarrow"),
        lambda table: pd.DataFrame(table).astype({"rate": "f4", "day": "M8[s]"}),
        lambda table: pl.DataFrame(table).cast({"job": pl.Categorical}),
        lambda table: [list(sample) for sample in zip(*table.values(), strict=True)],
    ],
)
def test_hash_depends_only_on_values(build):
    expected = hash_samples_to_uniform(pd.DataFrame(TABLE), 0)
    assert len(set(expected)) == 4
    assert_array_equal(hash_samples_to_uniform(build(TABLE), 0), expected)
    for i in range(4):
        sample = {name: [values[i]] for name, values in TABLE.items()}
        assert hash_samples_to_uniform(build(sample), 0) == expected[i]


def test_named_columns_may_come_in_any_order():
    frame = pd.DataFrame(TABLE)
    shuffled = frame.iloc[:, ::-1].assign(extra=1)
    assert_array_equal(
        hash_samples_to_uniform(shuffled, 0, list(TABLE)),
        hash_samples_to_uniform(frame, 0),
    )


def test_sparse_and_dense_hashes_are_equal():
    X = np.random.default_rng(0).integers(0, 2, (50, 4))
    assert_array_equal(
        hash_samples_to_uniform(sparse.csr_array(X), 3), hash_samples_to_uniform(X, 3)
    )


@pytest.mark.parametrize("samples", [["a b", "c", "d"], [{"a": 1}, {"b": 2}, {"a": 2}]])
def test_strings_and_dicts_are_hashed_per_sample(samples):
    hashes = hash_samples_to_uniform(samples, 0)
    assert len(set(hashes)) == 3
    assert_array_equal(
        [hash_samples_to_uniform([sample], 0)[0] for sample in samples], hashes
    )


def test_hashes_are_uniform_and_uncorrelated_with_features_and_seeds():
    X = np.indices((100, 100)).reshape(2, -1).T
    hashes = hash_samples_to_uniform(X, 0)
    assert len(set(hashes)) == len(X)
    assert stats.kstest(hashes, "uniform").pvalue > 1e-4
    correlations = np.corrcoef([hashes, hash_samples_to_uniform(X, 1), *X.T])[0, 1:]
    assert np.abs(correlations).max() < 0.04
