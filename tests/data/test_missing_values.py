"""Missing values are detected in every container, by every reader of columns."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

from skfair_search import FairRandomSearchCV, TableEncoder, audit, presets
from skfair_search._data.columns import as_columns, check_weights, to_indexable
from skfair_search._data.hashing.sample_hashing import hash_samples_to_uniform
from skfair_search._data.sensitive.sensitive_features import encode_groups
from skfair_search._data.target import encode_target
from skfair_search._metrics.objectives.table_editing import (
    encode_columns,
    set_values,
    swap_values,
)
from tests.support import make_biased_data, make_small_search


def as_arrow_dictionary(values, nulls="mask"):
    encoded = pa.array(values).dictionary_encode(nulls)
    return pa.chunked_array([encoded[:2], encoded[2:]])


def as_masked_array(values):
    filled = [values[0] if value is None else value for value in values]
    return np.ma.array(filled, mask=[value is None for value in values])


def as_pandas_series(array):
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def as_nullable_array(values):
    return pd.array(values, dtype=pd.array(values[:1]).dtype)


def replace_none_with_nan(values):
    return [np.nan if value is None else value for value in values]


CONTAINERS = {
    "list": list,
    "list with NaN": replace_none_with_nan,
    "masked": as_masked_array,
    "masked column": lambda v: as_masked_array(v)[:, None],
    "list of masked": lambda v: list(as_masked_array(v)),
    "categorical": lambda v: pd.Categorical(v, [v[0], v[2]]),
    "nullable": as_nullable_array,
    "multi-index": lambda v: pd.MultiIndex.from_arrays([as_nullable_array(v)]),
    "arrow": pa.array,
    "chunked": lambda v: pa.chunked_array([v]),
    "dictionary": lambda v: as_arrow_dictionary(v).combine_chunks(),
    "chunked dictionary": as_arrow_dictionary,
    "null level": lambda v: as_arrow_dictionary(v, "encode"),
    "table": lambda v: pa.table({"a": as_arrow_dictionary(v)}),
    "batch": lambda v: pa.record_batch({"a": v}),
    "pandas dictionary": lambda v: as_pandas_series(as_arrow_dictionary(v)),
    "pandas null level": lambda v: as_pandas_series(as_arrow_dictionary(v, "encode")),
    "polars": pl.Series,
    "polars frame": lambda v: pl.DataFrame({"a": v}),
}
TEXT_CONTAINERS = {
    "polars categorical": lambda v: pl.Series(v, dtype=pl.Categorical),
    "polars enum": lambda v: pl.Series(v, dtype=pl.Enum(["b", "a"])),
}
FLOAT_CONTAINERS = {
    "NaN in Arrow": lambda v: as_pandas_series(pa.array(replace_none_with_nan(v)))
}
CASES = [
    pytest.param(make([a, None, b, a]), (a, b), id=f"{name}-{a}")
    for a, b, containers in [
        ("a", "b", CONTAINERS | TEXT_CONTAINERS),
        (1, 2, CONTAINERS),
        (True, False, CONTAINERS),
        (0.5, 1.5, CONTAINERS | FLOAT_CONTAINERS),
        (2**60, 2**60 + 1, CONTAINERS),
    ]
    for name, make in containers.items()
]
X_DUMMY = np.zeros((4, 1))


@pytest.mark.parametrize(("column", "names"), CASES)
def test_a_null_is_read_as_missing(column, names):
    for container in (column, to_indexable(column)):
        groups = encode_groups(container, X_DUMMY)
        assert (groups.codes.tolist(), groups.names) == ([0, -1, 1, 0], names)
    values = [names[0], None, names[1], names[0]]
    assert_array_equal(
        hash_samples_to_uniform(column, 0), hash_samples_to_uniform(values, 0)
    )
    with pytest.raises(ValueError, match=r"sample_weight .* missing value in 1 rows"):
        check_weights(column, X_DUMMY)


@pytest.mark.filterwarnings("ignore:.*converting a masked element")
@pytest.mark.parametrize(("column", "names"), CASES)
def test_a_null_label_raises(column, names):
    for read in (
        lambda y: encode_target(to_indexable(y), "classifier", None),
        lambda y: TableEncoder().fit(X_DUMMY, y),
        lambda y: presets.Undersampler().fit(X_DUMMY, y),
    ):
        with pytest.raises(ValueError, match=r"y contains .* in 1 rows"):
            read(column)


def test_masked_times_stay_times():
    days = np.ma.array(np.array([0, 1], "datetime64[ns]"), mask=[False, True])
    assert as_columns(days)[0].tolist() == [pd.Timestamp(0), pd.NaT]


@pytest.mark.filterwarnings("ignore:sensitive_features is missing")
@pytest.mark.parametrize("name", ["masked", "chunked dictionary", "table", "batch"])
def test_searches_and_audits_exclude_null_groups(name):
    X, y, groups = make_biased_data(300)
    groups = [None if i % 3 == 1 else str(g) for i, g in enumerate(groups)]
    search = make_small_search(FairRandomSearchCV, n_iter=1, cv=2)
    model = LogisticRegression().fit(X, y)
    results = [
        (
            search.fit(X, y, sensitive_features=container).best_fairness_,
            str(audit(model, X, y, sensitive_features=container)),
        )
        for container in (groups, CONTAINERS[name](groups))
    ]
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "table",
    [
        as_masked_array([1, None, 2, 3])[:, None],
        pa.table({"a": as_arrow_dictionary([1, None, 2, 3])}),
        pa.table({"a": as_arrow_dictionary(["a", None, "b", "c"])}),
        pl.DataFrame({"a": [1, None, 2, 3]}),
    ],
)
def test_edited_copies_keep_their_nulls(table):
    (column,) = encode_columns(table)
    assert len(set(column.codes)) == 4
    indices, first = np.array([0, 1]), np.array([0])
    swapped = swap_values(table, indices, np.array([0, 0]), indices[::-1])
    assert as_columns(swapped)[0].isna().tolist() == [True, False]
    if column.is_numeric:
        edited = set_values(table, indices, first, first, np.array([3.0]))
        assert as_columns(edited)[0].dropna().tolist() == [3]
