"""A pseudorandom number per sample that depends only on a seed and its values."""

from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from skfair_search._data.columns import as_columns, get_column_names
from skfair_search._utils.sklearn_compat import _num_samples

_MISSING_HASH = np.uint64(1)


def hash_samples_to_uniform(X: Any, seed: int, feature_names: Any = None) -> np.ndarray:
    """Hash each sample to a uniform number in [0, 1); equal samples hash equally.

    The result is independent of the container and dtype. With `feature_names`, the
    columns of a data frame are selected by name, and any others are ignored.
    """
    if sparse.issparse(X):
        sample_hashes = _hash_sparse_rows(X)
    else:
        sample_hashes = np.zeros(_num_samples(X), dtype=np.uint64)
        for index, column in _enumerate_columns(X, feature_names):
            hashes = _hash_column(column)
            sample_hashes += _mix_column_indices(hashes, np.array([index]))
    seed_hash = _hash_integers(np.array([seed + 1]))
    bits = _hash_integers(_hash_integers(sample_hashes) + seed_hash)
    return (bits >> np.uint64(11)) / 2.0**53


def _enumerate_columns(X: Any, feature_names: Any) -> list[tuple[int, pd.Series]]:
    """Pair each column with its index in `feature_names`, or else in `X`."""
    columns = as_columns(X)
    names = get_column_names(X)
    if feature_names is None or names is None:
        return list(enumerate(columns))
    named = dict(zip(names, columns, strict=True))
    return [(i, named[name]) for i, name in enumerate(feature_names) if name in named]


def _hash_sparse_rows(X: Any) -> np.ndarray:
    """Return a uint64 hash per sample of sparse `X`, without densifying it."""
    matrix = sparse.coo_array(X, copy=True)
    matrix.sum_duplicates()
    sample_hashes = np.zeros(X.shape[0], dtype=np.uint64)
    entry_hashes = _mix_column_indices(_hash_numbers(matrix.data), matrix.col)
    np.add.at(sample_hashes, matrix.row, entry_hashes)
    return sample_hashes


def _mix_column_indices(hashes: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
    """Rehash with the column index. Zero maps to zero, so sparse equals dense."""
    return _hash_integers(hashes + _hash_integers(column_indices + 1)) * (hashes != 0)


def _hash_column(column: pd.Series) -> np.ndarray:
    """Return a uint64 hash of each value, independent of the column's dtype."""
    if column.dtype.kind in "biuf":
        return _hash_numbers(column.to_numpy(dtype=float, na_value=np.nan))
    try:
        codes, uniques = pd.factorize(column)
    except TypeError:  # Dicts and lists are unhashable.
        codes, uniques = pd.factorize(column.map(_as_text, na_action="ignore"))
    values = np.asarray(uniques, dtype=object)
    number_types = Real | Decimal | np.bool_
    is_numeric = np.array([isinstance(value, number_types) for value in values], bool)
    texts = np.array([_as_text(value) for value in values[~is_numeric]], dtype=object)
    hashes = np.empty(len(values), dtype=np.uint64)
    hashes[is_numeric] = _hash_numbers(values[is_numeric])
    hashes[~is_numeric] = pd.util.hash_array(texts, categorize=False)
    return np.append(hashes, _MISSING_HASH)[codes]


def _hash_numbers(values: np.ndarray) -> np.ndarray:
    """Return the float64 bit pattern of each number, or `_MISSING_HASH` for NaN."""
    # Rounding to float32 keeps the hash stable under casts and text serialization.
    numbers = values.astype(float)
    is_fractional = numbers != np.floor(numbers)
    numbers[is_fractional] = numbers[is_fractional].astype(np.float32)
    # Adding zero turns -0.0 into 0.0.
    return np.where(np.isnan(numbers), _MISSING_HASH, (numbers + 0.0).view(np.uint64))


def _as_text(value: Any) -> str:
    """Return a canonical string, independent of date type and of item order."""
    if isinstance(value, date | np.datetime64):
        return pd.Timestamp(value).isoformat()
    if isinstance(value, dict | set | frozenset):
        items = value.items() if isinstance(value, dict) else value
        return str(sorted(map(str, items)))
    return str(value)


def _hash_integers(integers: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(integers.astype(np.uint64))
