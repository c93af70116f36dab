"""A transformer that removes the information in some columns, and keeps the columns."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skfair_search._data.column_replacement import (
    fill_columns,
    replace_columns,
    shuffle_columns,
    take_columns,
)
from skfair_search._data.columns import (
    as_columns,
    count_columns,
    factorize_column,
    get_column_names,
)
from skfair_search._utils.sklearn_compat import Interval, _fit_context, _safe_indexing


class FeatureMask(TransformerMixin, BaseEstimator):
    """Replace some columns by constants, so that they cannot affect a prediction.

    It is the first step of a model that ``mitigate="features"`` deploys. The output has
    the container, column names and column order of the input. See
    :doc:`/feature_exclusion`.

    Parameters
    ----------
    columns : list of str or int, default=()
        The names or the indices of the columns to mask.
    random_state : int, default=0
        Seeds the shuffle of ``fit_transform``.

    Attributes
    ----------
    indices_ : list of int
        The indices of the masked columns.
    fill_values_ : table of shape (1, n_masked_columns)
        The median of a numeric column, and the most frequent value of any other. All
        zeros for sparse input.

    Notes
    -----
    ``fit_transform`` shuffles the masked columns instead, so it differs from ``fit``
    followed by ``transform``. Later steps then learn their usual categories and
    vocabulary, and keep their number of output columns.

    Examples
    --------
    >>> from skfair_search import FeatureMask
    >>> mask = FeatureMask([1]).fit([[1, 10], [2, 20], [3, 70]])
    >>> mask.transform([[4, None]])
    [[4, 20]]
    """

    _parameter_constraints: dict = {
        "columns": [list, tuple],
        "random_state": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(self, columns: Sequence[Any] = (), *, random_state: int = 0) -> None:
        self.columns = columns
        self.random_state = random_state

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the fill value of each masked column of `X`."""
        self.indices_ = find_column_indices(X, self.columns)
        validate_data(self, X, skip_check_array=True)
        values = take_columns(X, self.indices_)
        if sparse.issparse(values):
            self.fill_values_ = type(values)((1, values.shape[1]), dtype=values.dtype)
            return self
        row = _safe_indexing(values, [0])
        for index, column in enumerate(as_columns(values) if self.indices_ else []):
            sample = _safe_indexing(values, [_find_typical_sample(column)])
            row = replace_columns(row, [index], take_columns(sample, [index]))
        # A pandas index would reveal the identifier of a training sample.
        is_pandas = isinstance(row, pd.DataFrame)
        self.fill_values_ = row.reset_index(drop=True) if is_pandas else row
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Learn the fill values, and return `X` with the masked columns shuffled."""
        indices = self.fit(X).indices_
        return shuffle_columns(X, indices, self.random_state) if indices else X

    def transform(self, X: Any) -> Any:
        """Return `X` with the fill values in the masked columns."""
        check_is_fitted(self)
        indices = self.indices_
        if hasattr(self, "feature_names_in_") and get_column_names(X):
            # A ColumnTransformer accepts named columns in any order.
            indices = find_column_indices(X, self.feature_names_in_[indices].tolist())
        elif count_columns(X) != self.n_features_in_:
            raise ValueError(
                f"X has {count_columns(X)} features, but FeatureMask is expecting "
                f"{self.n_features_in_} features as input."
            )
        return fill_columns(X, indices, self.fill_values_) if indices else X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.no_validation = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags


def list_column_keys(X: Any) -> list[Any]:
    """Return the column names of `X` if they are unique strings, else the indices."""
    names = get_column_names(X) or []
    n_columns = count_columns(X)
    is_named = len({name for name in names if isinstance(name, str)}) == n_columns
    return names if is_named else list(range(n_columns))


def find_column_indices(X: Any, columns: Sequence[Any]) -> list[int]:
    """Return the sorted indices in `X` of `columns`, which are names or indices."""
    keys = list_column_keys(X)
    if not keys:
        raise ValueError(
            "Excluding features needs X as a table of shape (n_samples, n_features), "
            "not as raw text or any other sequence."
        )
    lookup = {key: index for index, key in enumerate(keys)}
    lookup |= {index: index for index in range(len(keys))}
    if unknown := [column for column in columns if column not in lookup]:
        raise ValueError(
            f"The excluded features {unknown} are not among the {len(keys)} columns of "
            "X. Keep them in X; at prediction, they may hold any values."
        )
    return sorted({lookup[column] for column in columns})


def _find_typical_sample(column: pd.Series) -> int:
    """Return the index of a median or, if not numeric, of a most frequent value."""
    present = column.reset_index(drop=True).infer_objects().dropna()
    if present.empty:
        return 0
    if pd.api.types.is_numeric_dtype(present):
        return int(present.sort_values().index[len(present) // 2])
    codes = factorize_column(present)
    counts = np.bincount(codes)
    is_most_frequent: np.ndarray = codes == counts.argmax()
    return int(present.index[is_most_frequent][0])
