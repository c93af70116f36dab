"""Encoding the columns of any table, and copying samples with edited values.

Copies keep the container, the column names and the dtypes, so that the user's
preprocessing accepts them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from skfair_search._data.columns import (
    as_columns,
    factorize_column,
    find_categorical_columns,
)
from skfair_search._utils.sklearn_compat import _safe_indexing

_NUMERIC_KINDS = {"integer", "floating", "mixed-integer-float"}


@dataclass(frozen=True)
class EncodedColumn:
    """A column as one integer code per sample; missing values have a separate code.

    In a numeric column, `codes` index the sorted `distinct_values`, and the next code
    means missing. In any other column, `distinct_values` is empty.
    """

    codes: np.ndarray
    distinct_values: np.ndarray

    @property
    def is_numeric(self) -> bool:
        """Whether the column holds at least two different numbers."""
        return len(self.distinct_values) > 1

    @property
    def values(self) -> np.ndarray:
        """The value of a numeric column for each sample; NaN if missing."""
        return np.append(self.distinct_values, np.nan)[self.codes]

    @property
    def first_indices(self) -> np.ndarray:
        """For each code, the index of the first sample that has it."""
        return np.unique(self.codes, return_index=True)[1]


def encode_columns(X: Any) -> Iterator[EncodedColumn]:
    """Yield each column encoded; a sparse `X` is densified one column at a time."""
    if sparse.issparse(X):
        matrix = sparse.csc_array(X)
        for index in range(X.shape[1]):
            yield _encode_column(pd.Series(matrix[:, [index]].toarray().ravel()))
    else:
        categorical_indices = find_categorical_columns(X)
        for index, column in enumerate(as_columns(X)):
            yield _encode_column(
                column.astype("category") if index in categorical_indices else column
            )


def _encode_column(series: pd.Series) -> EncodedColumn:
    """Return `series` as codes; in a numeric one, infinity counts as missing."""
    if pd.api.types.infer_dtype(series) not in _NUMERIC_KINDS:
        return EncodedColumn(factorize_column(series), np.empty(0))
    values = series.to_numpy(dtype=float, na_value=np.nan)
    is_finite = np.isfinite(values)
    distinct_values = np.unique(values[is_finite])
    codes = np.searchsorted(distinct_values, values)
    codes[~is_finite] = len(distinct_values)
    return EncodedColumn(codes, distinct_values)


def swap_values(
    X: Any, indices: np.ndarray, columns: np.ndarray, donors: np.ndarray
) -> Any:
    """Return a copy of `X[indices]` with `X[donors[i], columns[i]]` in each row i."""
    if isinstance(X, list | tuple):
        return swap_values(np.array(X, dtype=object), indices, columns, donors).tolist()
    if sparse.issparse(X) or isinstance(X, np.ndarray):
        source = X.tocsr() if sparse.issparse(X) else X
        values = source[donors, columns]
        # np.asarray would drop the mask.
        values = values if np.ma.isMaskedArray(X) else np.asarray(values).ravel()
        return set_values(X, indices, np.arange(len(indices)), columns, values)
    sources = (np.where(columns == j, donors, indices) for j in range(X.shape[1]))
    if isinstance(X, pd.DataFrame):
        swapped = [
            X.iloc[source, j].reset_index(drop=True) for j, source in enumerate(sources)
        ]
        return pd.concat(swapped, axis=1).set_axis(X.columns, axis=1)
    frame = nw.from_native(X, eager_only=True)
    named_sources = zip(frame.columns, sources, strict=True)
    swapped = [frame[name][source] for name, source in named_sources]
    return frame[indices].with_columns(swapped).to_native()


def set_values(
    X: Any,
    indices: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> Any:
    """Return a copy of `X[indices]` with `copy[rows, columns] = values`."""
    if isinstance(X, list | tuple):
        array = np.array(X, dtype=object)
        return set_values(array, indices, rows, columns, values).tolist()
    if sparse.issparse(X):
        table = X.tocsr()[indices].tolil()
        table[rows, columns] = values
        return table.asformat(X.format)
    table = _safe_indexing(X, indices)
    if isinstance(X, np.ndarray):
        table[rows, columns] = values
        return table
    masks = ((index, columns == index) for index in np.unique(columns))
    if isinstance(X, pd.DataFrame):
        table = table.reset_index(drop=True)
        for index, mask in masks:
            column = table.iloc[:, index]
            edited = column.to_numpy(dtype=float, na_value=np.nan, copy=True)
            edited[rows[mask]] = values[mask]
            table.isetitem(index, pd.Series(edited).astype(column.dtype))
        return table
    frame = nw.from_native(table, eager_only=True)
    backend = nw.get_native_namespace(frame)
    for index, mask in masks:
        column = frame[frame.columns[index]]
        new_values = nw.new_series(column.name, values[mask], backend=backend)
        edited = column.scatter(rows[mask].tolist(), new_values.cast(column.dtype))
        frame = frame.with_columns(edited)
    return frame.to_native()
