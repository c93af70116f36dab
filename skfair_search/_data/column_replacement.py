"""Replacing whole columns of a table, and keeping its container and column names."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from skfair_search._data.columns import as_columns
from skfair_search._utils.sklearn_compat import _num_samples, _safe_indexing


def take_columns(X: Any, indices: Sequence[int]) -> Any:
    """Return the columns of `X` at `indices`, as a table whose rows can be indexed."""
    if sparse.issparse(X):
        X = X.tocsr()
    elif isinstance(X, list | tuple):
        X = np.array(X, dtype=object)
    return _safe_indexing(X, list(indices), axis=1)


def shuffle_columns(X: Any, indices: Sequence[int], seed: int) -> Any:
    """Return a copy of `X` with the columns at `indices` in a random sample order."""
    order = np.random.default_rng(seed).permutation(_num_samples(X))
    return replace_columns(X, indices, _safe_indexing(take_columns(X, indices), order))


def fill_columns(X: Any, indices: Sequence[int], row: Any) -> Any:
    """Return a copy of `X` with the one-row table `row` repeated at `indices`."""
    repeated = _safe_indexing(row, np.zeros(_num_samples(X), dtype=int))
    return replace_columns(X, indices, repeated)


def replace_columns(X: Any, indices: Sequence[int], values: Any) -> Any:
    """Return a copy of `X` with the table `values`, and its dtypes, at `indices`."""
    if isinstance(X, list | tuple):
        return replace_columns(np.array(X, dtype=object), indices, values).tolist()
    if sparse.issparse(X):
        return _replace_sparse_columns(X, indices, values)
    if sparse.issparse(values):
        values = values.toarray()
    if isinstance(X, np.ndarray):
        values = np.asanyarray(values)
        array = X.astype(np.result_type(X, values))
        array[:, indices] = values
        return array
    if isinstance(X, pd.DataFrame):
        table = X.copy()
        for index, column in zip(indices, as_columns(values), strict=True):
            table.isetitem(index, column.set_axis(X.index))
        return table
    frame = nw.from_native(X, eager_only=True)
    names = [frame.columns[index] for index in indices]
    if isinstance(values, type(X)):
        columns = list(nw.from_native(values, eager_only=True).iter_columns())
    else:
        backend = nw.get_native_namespace(frame)
        lists = (column.tolist() for column in as_columns(values))
        columns = [nw.new_series("", items, backend=backend) for items in lists]
    return frame.with_columns(**dict(zip(names, columns, strict=True))).to_native()


def _replace_sparse_columns(X: Any, indices: Sequence[int], values: Any) -> Any:
    """Append `values` to `X`, and then select them in place of the old columns."""
    sources = np.arange(X.shape[1])
    sources[indices] = X.shape[1] + np.arange(len(indices))
    X_csr = X.tocsr()
    stacked = sparse.hstack([X_csr, type(X_csr)(values)], format="csr")
    return stacked[:, sources].sorted_indices().asformat(X.format)
