"""Reading any table as pandas columns, and validating per-sample inputs against X."""

from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd
from sklearn.utils import indexable
from sklearn.utils.validation import column_or_1d

from skfair_search._utils.sklearn_compat import _check_sample_weight, _num_samples


def as_columns(values: Any) -> list[pd.Series]:
    """Return the columns of a list, array, Series or data frame of any library.

    Every missing value is detectable by ``isna``, however the container encodes it.
    """
    if isinstance(values, pd.MultiIndex):
        values = values.to_frame(allow_duplicates=True)
    if isinstance(values, pd.DataFrame):
        return [_from_pandas(column) for _, column in values.items()]
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return [_from_pandas(pd.Series(values))]
    names = get_column_names(values)
    if names is not None:
        return [as_columns(values[name])[0] for name in names]
    array = _as_array(values)
    return [pd.Series(column) for column in array.reshape(len(array), -1).T]


def get_column_names(table: Any) -> list[Any] | None:
    """Return the column names of a data frame of any library, else None."""
    if not hasattr(table, "columns"):
        return None
    return list(getattr(table, "column_names", table.columns))


def as_frame(values: Any) -> pd.DataFrame:
    """Convert any table to a DataFrame; unnamed columns are labeled by index."""
    columns = [column.reset_index(drop=True) for column in as_columns(values)]
    is_multi_index = isinstance(values, pd.MultiIndex)
    names = list(values.names) if is_multi_index else get_column_names(values)
    if names is None:
        name = getattr(values, "name", None)
        names = [name] if name else list(range(len(columns)))
    return pd.concat(columns, axis=1).set_axis(names, axis=1)


def count_columns(X: Any) -> int:
    """Return the number of columns, or 0 if `X` is not two-dimensional."""
    if isinstance(X, list | tuple):
        X = np.array(X[:2], dtype=object)
    shape = np.shape(X)
    return shape[1] if len(shape) == 2 else 0


def factorize_column(column: pd.Series | np.ndarray) -> np.ndarray:
    """Return an integer code per distinct value; missing values share one code."""
    if isinstance(column, pd.Series) and column.dtype == object:
        # Values such as lists and dicts are unhashable.
        column = column.map(repr, na_action="ignore")
    return pd.factorize(column, use_na_sentinel=False)[0]


def _from_pandas(column: pd.Series) -> pd.Series:
    """Expose the missing values that ``isna`` misses in Arrow and nullable dtypes."""
    if _is_arrow_dictionary(getattr(column.dtype, "pyarrow_dtype", None)):
        values = _as_array(column.array.__arrow_array__())
        return pd.Series(values, column.index, "category")
    if column.dtype.kind == "f" and not isinstance(column.dtype, np.dtype):
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        if np.isnan(numbers).sum() > column.isna().sum():
            return pd.Series(numbers, column.index)
    return column


def _as_array(values: Any) -> np.ndarray:
    """Convert like `np.asarray`, but preserve missing values and large integers."""
    if isinstance(values, list | tuple):
        # numpy would turn a list of strings and NaN into the text "nan".
        array = np.array(values, dtype=object)
        masked = [i for i, value in enumerate(array.flat) if value is np.ma.masked]
        array.flat[masked] = None
        return array
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        if values.dtype.kind in "fmM":
            missing_value = np.array(None).astype(values.dtype)
            return np.where(values.mask, missing_value, values.data)
        return np.where(values.mask, np.array(None), values.data.astype(object))
    if _is_arrow_dictionary(getattr(values, "type", None)):
        # Arrow's conversion maps the nulls of a chunked array to a valid category.
        values = values.cast(values.type.value_type)
    array = np.asarray(values)
    is_converted = array.dtype == np.float64 and not isinstance(values, np.ndarray)
    # A null casts integers to float64, which is inexact from 2**53 on.
    if is_converted and np.isnan(array).any() and np.any(np.abs(array) >= 2.0**53):
        is_arrow = hasattr(values, "to_pylist")
        return _as_array(values.to_pylist() if is_arrow else list(values))
    return array


def _is_arrow_dictionary(arrow_type: Any) -> bool:
    return hasattr(arrow_type, "index_type")


def find_categorical_columns(X: Any) -> set[int]:
    """Return the indices of the columns that have a categorical dtype."""
    if isinstance(X, pd.DataFrame):
        return {
            index
            for index, dtype in enumerate(X.dtypes)
            if isinstance(dtype, pd.CategoricalDtype)
            or _is_arrow_dictionary(getattr(dtype, "pyarrow_dtype", None))
        }
    if not nw.dependencies.is_into_dataframe(X):
        return set()
    dtypes = nw.from_native(X, eager_only=True).schema.dtypes()
    return {i for i, dtype in enumerate(dtypes) if dtype in (nw.Categorical, nw.Enum)}


def check_no_missing(values: Any, name: str) -> None:
    """Raise a ValueError if `values` has missing values; `name` is for the message."""
    missing = np.any([column.isna() for column in as_columns(values)], axis=0)
    if n_missing := missing.sum():
        raise ValueError(
            f"Input {name} contains NaN or another missing value in {n_missing} rows. "
            "Drop those rows."
        )


def check_y(y: Any) -> np.ndarray:
    """Return `y` as a 1D array. Raise a ValueError if it has missing values."""
    vector = column_or_1d(np.asarray(y))
    check_no_missing(y, "y")
    return vector


def check_aligned(values: Any, X: Any, name: str, reference_name: str = "X") -> None:
    """Raise unless `values` has one entry per row of `X`, in the same order."""
    if isinstance(values, str | dict) or not (
        hasattr(values, "__len__") or hasattr(values, "__array__")
    ):
        raise TypeError(
            f"{name} must hold one value per row of {reference_name}, such as "
            f"X['sex'], not a {type(values).__name__}."
        )
    if _num_samples(values) != _num_samples(X):
        raise ValueError(
            f"{name} has {_num_samples(values)} rows, but {reference_name} has "
            f"{_num_samples(X)}. Pass one value per row of {reference_name}."
        )
    pandas_type = pd.Series | pd.DataFrame
    if not (isinstance(values, pandas_type) and isinstance(X, pandas_type)):
        return
    if not values.index.equals(X.index) and values.index.isin(X.index).all():
        raise ValueError(
            f"{name} has the index labels of {reference_name} in another order, and "
            f"rows are matched by position. Pass {name}.loc[{reference_name}.index], "
            f"or {name}.to_numpy() if the order is already right."
        )


def to_indexable(values: Any) -> Any:
    """Convert containers that `_safe_indexing` mishandles; return others unchanged."""
    if isinstance(values, pd.MultiIndex):
        return values.to_frame(index=False, allow_duplicates=True)
    is_bare = isinstance(values, pd.Index | pd.api.extensions.ExtensionArray)
    is_masked = np.ma.isMaskedArray(values) and values.ndim == 1
    if is_bare or is_masked or _is_arrow_dictionary(getattr(values, "type", None)):
        return _as_array(values)
    return values


def to_indexable_groups(sensitive_features: Any) -> Any:
    """Like `to_indexable`, but also convert an Arrow table to a DataFrame."""
    if hasattr(sensitive_features, "column_names"):
        return as_frame(sensitive_features)
    return indexable(to_indexable(sensitive_features))[0]


def check_weights(sample_weight: Any, X: Any) -> np.ndarray | None:
    """Return the sample weights as non-negative floats, or None."""
    if sample_weight is None:
        return None
    if not np.isscalar(sample_weight):
        check_aligned(sample_weight, X, "sample_weight")
        check_no_missing(sample_weight, "sample_weight")
    return _check_sample_weight(
        sample_weight, np.empty(_num_samples(X)), ensure_non_negative=True
    )
