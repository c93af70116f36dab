"""A transformer that encodes a raw table as a numeric array."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from skfair_search._data.columns import (
    as_columns,
    check_aligned,
    find_categorical_columns,
)
from skfair_search._data.text.column_types import (
    CATEGORY,
    QUANTITY_TYPES,
    infer_column_type,
)
from skfair_search._data.text.text_parsing import (
    NUMBER,
    PATTERNS,
    apply_steps,
    as_text,
    build_replacement_steps,
    get_column_kind,
    read_column,
    read_texts,
)
from skfair_search._estimators.encoders.categories import (
    MISSING_TEXTS,
    could_be_number,
    count_texts,
    factorize,
    find_codes,
    index_levels,
)
from skfair_search._estimators.encoders.target_encoding import (
    MIN_LEVEL_SAMPLES,
    N_ENCODING_FOLDS,
    fit_target_encoding,
    make_target_columns,
)
from skfair_search._utils.sklearn_compat import Interval, StrOptions, _fit_context

# With at most this many samples, a level that occurs once need not be an identifier.
SMALL_TABLE_SAMPLES = 10
# XGBoost and LightGBM reject feature names with these characters.
_NAME_CHARACTERS = str.maketrans('[]{}<:,"\t\n\r\0', "()()\u2039;;'    ")


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a raw table into a dense array of floats.

    Numbers, booleans, times and durations stay one column each, also where they are
    held as text. Any other column is a category: one-hot encoded if it has few levels,
    and replaced by each level's mean target if it has many. A missing category is a
    level of its own. An unseen level has no indicator set, or the overall mean target.
    Constant columns are dropped. :ref:`raw_tables` gives the rules.

    Parameters
    ----------
    task : {"classification", "regression"}, default="classification"
        How to read the target. With more than two classes, a target-encoded column
        becomes one column per class.
    column_types : dict, default=None
        The type of each text column, by name, or by index if `X` has no names:
        "category", "number", "decimal_point", "decimal_comma", "time", "day_first",
        "month_first" or "duration". Other columns' types are inferred, and keys that
        are not columns of `X` are ignored. A search completes it from the whole table.
    max_levels : int, default=10
        The most levels that are one-hot encoded.
    standardize : bool, default=False
        Give all columns but the indicators mean 0 and variance 1, and fill missing
        numbers with the mean. Otherwise missing and infinite numbers become NaN.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds of ``fit_transform``.

    Attributes
    ----------
    quantities_ : dict
        For the index of each column that is read as a quantity, its kind
        ("number", "time" or "duration") and the notation of its text, if any.
    levels_ : dict
        For each category column's index, a dict from level to code. The levels of
        a target-encoded column are held as digests.
    tables_ : dict
        For each category column's index, the output for each code. The last two
        rows are for unseen and for missing values.
    kept_ : dict
        For each used column's index, which of its outputs are not constant.
    center_, scale_ : ndarray of shape (n_features_out,)
        What ``standardize`` subtracts and divides by.

    Notes
    -----
    ``fit_transform`` encodes each sample with the targets of other folds, so that a
    model cannot read a sample's own target from its features. It therefore differs from
    ``fit`` followed by ``transform``.

    A level needs five samples for a mean target, and two for an indicator unless the
    table has ten samples at most. Rarer levels count as unseen and are not stored, so a
    fitted encoder holds no values of an identifier column.

    Examples
    --------
    >>> import pandas as pd
    >>> from skfair_search import TableEncoder
    >>> X = pd.DataFrame({"age": [30, None], "job": ["cook", "nurse"], "year": 1994})
    >>> encoder = TableEncoder().fit(X, [0, 1])
    >>> encoder.get_feature_names_out().tolist()
    ['age', 'job=cook', 'job=nurse']
    >>> encoder.transform(X.assign(job=["cook", "pilot"])).tolist()
    [[30.0, 1.0, 0.0], [nan, 0.0, 0.0]]
    """

    _parameter_constraints: dict = {
        "task": [StrOptions({"classification", "regression"})],
        "column_types": [dict, None],
        "max_levels": [Interval(Integral, 0, None, closed="left")],
        "standardize": ["boolean"],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        task: str = "classification",
        column_types: dict[Any, str] | None = None,
        max_levels: int = 10,
        standardize: bool = False,
        random_state: Any = None,
    ) -> None:
        self.task = task
        self.column_types = column_types
        self.max_levels = max_levels
        self.standardize = standardize
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Learn each column's encoding from the samples `X` and their targets `y`."""
        self.fit_transform(X, y)
        return self

    @_fit_context(prefer_skip_nested_validation=True)
    def fit_transform(self, X: Any, y: Any) -> np.ndarray:
        """Learn each column's encoding, and return the encoded training samples."""
        column_types = self._resolve_column_types(X)
        columns = self._validate_columns(X, reset=True)
        targets = make_target_columns(y, self.task)
        check_aligned(targets, X, "y")
        order = check_random_state(self.random_state).permutation(len(targets))
        folds = order % N_ENCODING_FOLDS
        self.quantities_: dict[int, tuple[str | None, str | None]] = {}
        self.levels_: dict[int, dict] = {}
        self.tables_: dict[int, np.ndarray] = {}
        self._aliases: dict[int, dict] = {}
        self._one_hot: set[int] = set()
        self._words_only: set[int] = set()
        self._from_text: set[int] = set()
        categorical_indices = find_categorical_columns(X)
        blocks = []
        for i, column in enumerate(columns):
            column_type = column_types.get(self._get_column_key(i))
            if i in categorical_indices:
                column_type = CATEGORY
            with self._annotate_errors(i):
                blocks.append(self._fit_column(i, column, column_type, targets, folds))
        nonconstant = (np.flatnonzero(_is_nonconstant(block)) for block in blocks)
        self.kept_ = {
            i: outputs for i, outputs in enumerate(nonconstant) if len(outputs)
        }
        if not self.kept_:
            # Estimators reject an array without columns.
            self.kept_ = {0: np.array([0])}
        for i in self.levels_.keys() - self.kept_.keys():
            del self.levels_[i], self.tables_[i], self._aliases[i]
        encoded = np.hstack(
            [blocks[i][:, outputs] for i, outputs in self.kept_.items()]
        )
        self._fit_scale(encoded)
        return self._rescale_columns(encoded)

    def transform(self, X: Any) -> np.ndarray:
        """Return the encoded samples of `X`."""
        check_is_fitted(self)
        columns = self._validate_columns(X, reset=False)
        blocks = []
        for i, outputs in self.kept_.items():
            with self._annotate_errors(i):
                blocks.append(self._transform_column(i, columns[i])[:, outputs])
        return self._rescale_columns(np.hstack(blocks))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the name of each output column."""
        # This validates `input_features`, or returns the default input names.
        input_names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = []
        name_counts = Counter[str]()
        for i, outputs in self.kept_.items():
            for output in outputs.tolist():
                name = f"{input_names[i]}{self._get_name_suffix(i, output)}"
                name = name.translate(_NAME_CHARACTERS)
                # LightGBM writes a space as an underscore.
                key = name.replace(" ", "_")
                name_counts[key] += 1
                count = name_counts[key]
                names.append(name if count == 1 else f"{name}#{count}")
        return np.array(names, dtype=object)

    def _validate_columns(self, X: Any, reset: bool) -> list[pd.Series]:
        """Validate the shape and feature names of `X`, and return its columns."""
        if issparse(X):
            raise TypeError("X is sparse, but a table is needed. Pass X.toarray().")
        shape = X.shape if hasattr(X, "shape") else np.asarray(X, dtype=object).shape
        if len(shape) != 2 or 0 in shape:
            raise ValueError(f"X needs rows and columns, but has the shape {shape}.")
        validate_data(self, X, reset=reset, skip_check_array=True)
        return as_columns(X)

    def _get_column_key(self, index: int) -> Any:
        """Return the column's key in `column_types`: its name, or else `index`."""
        return getattr(self, "feature_names_in_", range(self.n_features_in_))[index]

    @contextmanager
    def _annotate_errors(self, index: int) -> Iterator[None]:
        """Add the column's name to an error about its values."""
        try:
            yield
        except ValueError as error:
            raise ValueError(
                f"Cannot read column {self._get_column_key(index)!r} of X. {error}"
            ) from error

    def _resolve_column_types(self, X: Any) -> dict[Any, str]:
        """Complete `column_types` for `X`; raise one error for all invalid columns."""
        column_types = dict(self.column_types or {})
        valid_types = [CATEGORY, *QUANTITY_TYPES]
        for key, column_type in column_types.items():
            if column_type not in valid_types:
                raise ValueError(
                    f"column_types[{key!r}] must be one of {valid_types}, but is "
                    f"{column_type!r}."
                )
        categorical_indices = find_categorical_columns(X)
        messages = []
        for index, column in enumerate(self._validate_columns(X, reset=True)):
            key = self._get_column_key(index)
            is_typed = index in categorical_indices or get_column_kind(column)
            if is_typed or column_types.get(key) == CATEGORY:
                continue
            try:
                with self._annotate_errors(index):
                    texts = list(count_texts(*factorize(column)))
                    if key not in column_types:
                        column_types[key] = infer_column_type(texts, self.max_levels)
                    if column_types[key] != CATEGORY:
                        read_texts(texts, *QUANTITY_TYPES[column_types[key]])
            except ValueError as error:
                messages.append(str(error))
        if messages:
            raise ValueError("\n".join(messages))
        return column_types

    def _fit_column(
        self,
        index: int,
        column: pd.Series,
        column_type: str | None,
        targets: np.ndarray,
        folds: np.ndarray,
    ) -> np.ndarray:
        """Fit the encoding of one column, and return its encoded training values."""
        if column_type == CATEGORY:
            value_indices, values = factorize(column)
            self._fit_levels(index, count_texts(value_indices, values), len(column))
            # As text, 1 is "1" even beside "01".
            codes = self._find_codes(index, list(map(as_text, values)))[value_indices]
            return self._fit_table(index, codes, targets, folds)
        if column_type is None:
            self.quantities_[index] = (get_column_kind(column), None)
        else:
            self.quantities_[index] = QUANTITY_TYPES[column_type]
            self._from_text.add(index)
        return self._transform_quantity(index, column)

    def _fit_levels(self, index: int, counts: dict[str, int], n_samples: int) -> None:
        """Choose one-hot or target encoding, and store the frequent enough levels."""
        texts = sorted(counts.keys() - MISSING_TEXTS)
        if not any(map(could_be_number, texts)):
            self._words_only.add(index)
        is_one_hot = len(texts) <= self.max_levels
        min_count = MIN_LEVEL_SAMPLES
        if is_one_hot:
            self._one_hot.add(index)
            min_count = 1 if n_samples <= SMALL_TABLE_SAMPLES else 2
        frequent_texts = [text for text in texts if counts[text] >= min_count]
        self.levels_[index], self._aliases[index] = index_levels(
            frequent_texts, hash_keys=not is_one_hot
        )

    def _fit_table(
        self, index: int, codes: np.ndarray, targets: np.ndarray, folds: np.ndarray
    ) -> np.ndarray:
        """Set ``tables_[index]``, and return the encoding of the training `codes`."""
        n_levels = len(self.levels_[index])
        if index in self._one_hot:
            # The code `n_levels` is for unseen values, which set no indicator.
            has_indicator = np.arange(n_levels + 2) != n_levels
            self.tables_[index] = np.diag(has_indicator).astype(float)
            return self.tables_[index][codes]
        self.tables_[index], encoded = fit_target_encoding(
            codes, n_levels, targets, folds
        )
        return encoded

    def _transform_column(self, index: int, column: pd.Series) -> np.ndarray:
        """Encode input column `index` as its level columns, its quantity, or both."""
        if index not in self.levels_:
            return self._transform_quantity(index, column)
        value_indices, values = factorize(column)
        if values and index in self._words_only and get_column_kind(column) == NUMBER:
            raise ValueError(
                f"It holds numbers, such as {values[0]}, but held only words in "
                "training. Pass the same words."
            )
        block = self.tables_[index][self._find_codes(index, values)[value_indices]]
        if index in self.quantities_:
            return np.hstack([block, self._transform_quantity(index, column)])
        return block

    def _find_codes(self, index: int, values: list) -> np.ndarray:
        """Return the codes of `values` in column `index`, then the missing code."""
        return find_codes(values, self.levels_[index], self._aliases.get(index))

    def _transform_quantity(self, index: int, column: pd.Series) -> np.ndarray:
        """Return numbers, times or durations as floats, of shape (n_samples, 1)."""
        kind, notation = self.quantities_[index]
        column_kind = get_column_kind(column)
        if column_kind:
            numbers = read_column(column)
            if kind not in (column_kind, None) and not np.isnan(numbers).all():
                raise ValueError(
                    f"It holds {column_kind}s, but held {kind}s in training. "
                    "Convert it."
                )
        else:
            value_indices, values = factorize(column)
            texts = pd.Series(list(map(as_text, values)), dtype=object)
            texts = apply_steps(self._build_word_filter(index), texts)
            parsed = read_texts(texts.tolist(), kind or NUMBER, notation)
            numbers = np.append(parsed, np.nan)[value_indices]
        return np.where(np.isinf(numbers), np.nan, numbers)[:, None]

    def _build_word_filter(self, index: int) -> list[Callable]:
        """Return the steps that replace non-numeric strings, such as "5-", with "".

        They apply to a column that is both a category and a quantity, which only
        encoders saved by earlier releases have.
        """
        if index not in self.levels_:
            return []
        pattern = PATTERNS[self.quantities_[index][0] or NUMBER]
        return build_replacement_steps((rf"^(?!(?:{pattern})$).*|^.*[-\u2212]$", ""))

    def _is_level(self, index: int, output: int) -> bool:
        """Return whether a column's `output` encodes its levels, not its quantity."""
        return index in self.tables_ and output < self.tables_[index].shape[1]

    def _get_name_suffix(self, index: int, output: int) -> str:
        """Return the feature name suffix of output `output` of input column `index`."""
        if not self._is_level(index, output):
            return ""
        if index in self._one_hot:
            return f"={[*self.levels_[index], 'unseen', 'missing'][output]}"
        return f"_target{output}"

    def _fit_scale(self, encoded: np.ndarray) -> None:
        """Set `center_` and `scale_`, which leave one-hot columns unchanged."""
        # Scaling the indicator of a rare level would turn its samples into outliers.
        is_one_hot = [
            i in self._one_hot and self._is_level(i, output)
            for i, outputs in self.kept_.items()
            for output in outputs.tolist()
        ]
        masked = np.ma.masked_invalid(encoded)
        std = masked.std(axis=0).filled(0)
        self.center_ = np.where(is_one_hot, 0, masked.mean(axis=0).filled(0))
        self.scale_ = np.where(np.array(is_one_hot) | (std == 0), 1, std)

    def _rescale_columns(self, encoded: np.ndarray) -> np.ndarray:
        """Return `encoded` in C order; with `standardize`, scaled and NaN set to 0."""
        if self.standardize:
            encoded = np.nan_to_num((encoded - self.center_) / self.scale_)
        return np.ascontiguousarray(encoded)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"column_types": None, **state})
        if hasattr(self, "kept_") and not hasattr(self, "quantities_"):
            # Version 0.1.0 matched levels exactly, and did not record kinds.
            levels = self.levels_
            self.quantities_ = {i: (None, None) for i in self.kept_ if i not in levels}
            self._one_hot = {i for i in levels if len(levels[i]) <= self.max_levels}
            self._aliases, self._words_only, self._from_text = {}, set(), set()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags


def _is_nonconstant(block: np.ndarray) -> np.ndarray:
    """Return a mask of the columns with two or more values; NaN counts as one."""
    return (block != block[0]).any(axis=0) & ~np.isnan(block).all(axis=0)
