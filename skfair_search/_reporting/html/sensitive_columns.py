"""Detection of the columns of `X` that encode a sensitive feature."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from skfair_search._data.columns import as_columns, get_column_names

# Rare values and identifiers determine the group trivially, so they are ignored.
_MIN_SAMPLES_PER_CATEGORY = 5
_MAX_CATEGORIES = 200


def get_display_names(table: Any) -> list[str] | None:
    """Return the names of a table's columns, or of a Series; None if it has none."""
    if (names := get_column_names(table)) is not None:
        return list(map(str, names))
    return [str(table.name)] if getattr(table, "name", None) else None


def find_sensitive_columns(X: Any, sensitive_features: Any) -> list[str]:
    """Return the names of the columns of `X` that encode a sensitive feature.

    Such a column has the feature's name or values; determines the group, as age
    determines an age band; or is determined by the group, as a one-hot column is.
    """
    feature_names = set(map(str.casefold, get_display_names(sensitive_features) or ()))
    features = as_columns(sensitive_features)
    sensitive = [(feature.to_numpy(), _encode_column(feature)) for feature in features]
    names = get_display_names(X)
    matches = []
    for index, column in _iter_columns(X):
        name = names[index] if names else f"column {index}"
        codes = _encode_column(column)
        if (names and name.casefold() in feature_names) or any(
            _determines_codes(codes, groups)
            or _determines_codes(groups, codes)
            or _is_copy(column, values)
            for values, groups in sensitive
        ):
            matches.append(name)
    return matches


def _iter_columns(X: Any) -> Iterator[tuple[int, pd.Series]]:
    """Yield each column with its index, skipping nearly empty sparse columns."""
    if not issparse(X):
        yield from enumerate(as_columns(X))
        return
    X = X.tocsc()
    # Most columns of text features are nearly empty, and cannot encode a group.
    n_nonzero = np.diff(X.indptr)
    for index in np.flatnonzero(n_nonzero >= _MIN_SAMPLES_PER_CATEGORY).tolist():
        yield index, pd.Series(X[:, [index]].toarray().ravel())


def _encode_column(column: pd.Series) -> np.ndarray:
    """Return ordinal codes for `column`, with -1 for missing values."""
    # Values may be lists or dicts, which cannot be hashed.
    hashable = column.astype(str) if column.dtype == object else column
    return pd.factorize(hashable, sort=True)[0]


def _determines_codes(source: np.ndarray, result: np.ndarray) -> bool:
    """Return whether the codes `result` merge or bin the codes `source`."""
    is_known = (source >= 0) & (result >= 0)
    source, result = source[is_known], result[is_known]
    if not (len(result) and np.ptp(result)):
        return False
    lookup = np.full(source.max() + 1, -1)
    lookup[source] = result
    if not np.array_equal(lookup[source], result):
        return False
    lookup = lookup[lookup >= 0]
    n_distinct = len(np.unique(lookup))
    n_runs = 1 + np.count_nonzero(np.diff(lookup))
    # If each result is one contiguous run, `source` is binned: count the bins.
    n_categories = n_distinct if n_runs == n_distinct else len(lookup)
    return n_categories <= min(_MAX_CATEGORIES, len(source) / _MIN_SAMPLES_PER_CATEGORY)


def _is_copy(column: pd.Series, values: np.ndarray) -> bool:
    """Return whether a float column equals `values`.

    Probabilities of groups seldom repeat, so `_determines_codes` cannot detect them.
    """
    is_float = column.to_numpy().dtype.kind == values.dtype.kind == "f"
    return is_float and np.array_equal(column.to_numpy(), values)
